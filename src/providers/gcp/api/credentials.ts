import { readFileSync } from "node:fs";
import { Compute, GoogleAuth } from "google-auth-library";
import * as z from "zod";
import { errorCode, errorMessage } from "../../../base/errors.ts";
import type { Config } from "../../../config/load.ts";
import { type AloftError, failure } from "../../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../../protocol/scopes.ts";
import { chosenProject, type Environment, findLogin } from "../login.ts";
import { CHOOSE_PROJECT, LOG_IN } from "./errors.ts";

export const CLOUD_SCOPE = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_TIMEOUT_MS = 20_000;
const PROJECT_ID = /^([a-z0-9.-]+:)?[a-z][a-z0-9-]*$/;
/** A new login with gcloud would not help, as the variable comes first. */
const REPLACE_FILE =
  "Put valid credentials in the file that GOOGLE_APPLICATION_CREDENTIALS names, or unset that and run `aloft api stop`.";

const fileSchema = z.looseObject({
  type: z.string(),
  project_id: z.string().optional(),
  quota_project_id: z.string().optional(),
});
const refusalSchema = z.object({ response: z.object({ status: z.number(), data: z.unknown() }) });
const reasonSchema = z.object({ error_description: z.string() });

interface TokenSource {
  credentials: { expiry_date?: number | null };
  getRequestHeaders(): Promise<Headers>;
}

export interface Login {
  project: string;
  /** Where the credentials came from, for people. */
  origin: string;
  /** `renew` gets a new token, even if the last has not expired. */
  headers(renew: boolean): Promise<Headers>;
}

const unusable = (message: string, next = LOG_IN) => failure("auth", message, { next, scope: WHOLE_CLOUD });

/** Keeps a token for as long as the credentials that it came from stay the same. */
export class Credentials {
  readonly #env: Environment;
  #latest: { text: string | null; tokens: TokenSource } | undefined;

  constructor(env: Environment) {
    this.#env = env;
  }

  current(config: Config = {}): Login {
    const source = findLogin(this.#env, config);
    if (!source) throw unusable("No GCP credentials were found.");
    const origin = source.kind === "file" ? source.path : "this machine's service account";
    const next = this.#env.GOOGLE_APPLICATION_CREDENTIALS ? REPLACE_FILE : LOG_IN;
    const file = source.kind === "file" ? readCredentials(source.path, next) : undefined;
    const project =
      chosenProject(this.#env, config) ?? file?.fields.project_id ?? file?.fields.quota_project_id;
    if (!project || !PROJECT_ID.test(project)) {
      const message = project ? `\`${project}\` is not a GCP project's ID.` : "No GCP project is chosen.";
      throw unusable(message, CHOOSE_PROJECT);
    }

    const headers = async (renew: boolean) => {
      const text = file?.text ?? null;
      try {
        if (renew || this.#latest?.text !== text) this.#latest = { text, tokens: this.#tokens(file?.fields) };
        return await this.#latest.tokens.getRequestHeaders();
      } catch (error) {
        throw tokenFailure(error, origin, next);
      }
    };
    return { project, origin, headers };
  }

  /** When the latest token ends. */
  get expiresAt(): number | undefined {
    return this.#latest?.tokens.credentials.expiry_date ?? undefined;
  }

  #tokens(fields: z.infer<typeof fileSchema> | undefined): TokenSource {
    const transporterOptions = { timeout: TOKEN_TIMEOUT_MS };
    if (!fields) return new Compute({ scopes: [CLOUD_SCOPE], transporterOptions });
    const tokenUrl = this.#env.CLOUDSDK_AUTH_TOKEN_HOST;
    const options = { transporterOptions, ...(tokenUrl && { endpoints: { oauth2TokenUrl: tokenUrl } }) };
    return new GoogleAuth({ scopes: [CLOUD_SCOPE] }).fromJSON(fields, options);
  }
}

function readCredentials(path: string, next: string) {
  try {
    const text = readFileSync(path, "utf8");
    return { text, fields: fileSchema.parse(JSON.parse(text)) };
  } catch (error) {
    // A parser's message would quote the file, which is secret.
    const reason = errorCode(error) ?? "it is not a credentials file";
    throw unusable(`The GCP credentials in ${path} cannot be read (${reason}).`, next);
  }
}

function tokenFailure(error: unknown, origin: string, next: string): AloftError {
  const response = refusalSchema.safeParse(error).data?.response;
  const detail = reasonSchema.safeParse(response?.data).data?.error_description ?? errorMessage(error);
  const isNetwork = error instanceof Error && "config" in error && !response;
  if (isNetwork || (response && (response.status >= 500 || response.status === 429))) {
    return failure("transient", "GCP's login service did not answer.", { detail, scope: WHOLE_CLOUD });
  }
  const message = `GCP did not accept the credentials from ${origin}.`;
  return failure("auth", message, { detail, next, scope: WHOLE_CLOUD });
}
