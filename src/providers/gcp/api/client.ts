// REST calls to one project, for the length of one call to the provider.
import { setTimeout } from "node:timers/promises";
import { gaxios } from "google-auth-library";
import * as z from "zod";
import { errorMessage } from "../../../base/errors.ts";
import { tryParseJson } from "../../../base/json.ts";
import { failure, isFailure } from "../../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../../protocol/scopes.ts";
import { resendIfDropped, wasNeverSent } from "../../vm/requests.ts";
import type { Environment } from "../login.ts";
import type { Login } from "./credentials.ts";
import { classify, errorSchema, tolerate } from "./errors.ts";

const ROOTS = {
  compute: "https://compute.googleapis.com/compute/v1/",
  tpu: "https://tpu.googleapis.com/",
  iam: "https://iam.googleapis.com/",
  cloudresourcemanager: "https://cloudresourcemanager.googleapis.com/",
  storage: "https://storage.googleapis.com/storage/v1/",
};

const REQUEST_TIMEOUT_MS = 60_000;
const FIRST_POLL_MS = 100;
const MAX_POLL_MS = 5000;
const POLL_FAULT_PATIENCE_MS = 120_000;
const WAIT_LIMIT_MS = 20 * 60_000;

type Query = Record<string, string>;

interface Request {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  query?: Query;
  body?: object;
  /** For a POST that only reads. */
  isRead?: boolean;
  /** It makes or starts a machine. */
  startsBill?: boolean;
}

const replySchema = z.object({ error: errorSchema });
const pageSchema = z.object({ nextPageToken: z.string().optional() });

export class Api {
  readonly project: string;
  readonly #login: Login;
  readonly #env: Environment;
  readonly #signal: AbortSignal;

  constructor(login: Login, env: Environment, signal = new AbortController().signal) {
    this.project = login.project;
    this.#login = login;
    this.#env = env;
    this.#signal = signal;
  }

  /** gcloud's variables for private endpoints apply here too. */
  url(service: keyof typeof ROOTS, path: string): string {
    const root = this.#env[`CLOUDSDK_API_ENDPOINT_OVERRIDES_${service.toUpperCase()}`] || ROOTS[service];
    return `${root.replace(/\/$/, "")}/${path}`;
  }

  compute(path: string, project = this.project): string {
    return this.url("compute", `projects/${project}/${path}`).replace(/\/$/, "");
  }

  get<T>(url: string, schema: z.ZodType<T>, query?: Query): Promise<T> {
    return this.send(url, { method: "GET", query }, schema);
  }

  find<T>(url: string, schema: z.ZodType<T>, query?: Query): Promise<T | undefined> {
    return this.get(url, schema, query).catch(tolerate("missing"));
  }

  /** To the last page, even past an empty one. */
  async pages<T>(url: string, schema: z.ZodType<T>, query: Query = {}): Promise<T[]> {
    const pages: T[] = [];
    let pageToken: string | undefined;
    do {
      const page = await this.get(url, z.unknown(), { ...query, ...(pageToken && { pageToken }) });
      pages.push(understand(page, schema, false));
      pageToken = understand(page, pageSchema, false).nextPageToken;
    } while (pageToken);
    return pages;
  }

  async items<T>(url: string, schema: z.ZodType<T>, query?: Query): Promise<T[]> {
    const pages = await this.pages(url, z.object({ items: z.array(schema).default([]) }), query);
    return pages.flatMap(({ items }) => items);
  }

  async send<T>(url: string, request: Request, schema: z.ZodType<T>): Promise<T> {
    const isChange = request.method !== "GET" && !request.isRead;
    const exchange = (renew: boolean) => this.#exchange(url, request, isChange, renew);
    const first = await exchange(false);
    const { status, content } = first.status === 401 ? await exchange(true) : first;
    if (status < 300) return understand(content, schema, isChange);
    const error = replySchema.safeParse(content).data?.error ?? errorSchema.parse({});
    throw classify(error, { status, isChange });
  }

  /** Until `look` gives something. A wait can be long, so a passing fault does not end it. */
  async poll<T>(what: string, look: () => Promise<T | undefined>, limitMs = WAIT_LIMIT_MS): Promise<T> {
    const startedAt = performance.now();
    let answeredAt = startedAt;
    for (let pauseMs = FIRST_POLL_MS; ; pauseMs = Math.min(pauseMs * 1.5, MAX_POLL_MS)) {
      try {
        const found = await look();
        if (found !== undefined) return found;
        answeredAt = performance.now();
      } catch (error) {
        const isPatient = performance.now() - answeredAt < POLL_FAULT_PATIENCE_MS;
        if (!isFailure(error, "transient") || !isPatient) throw error;
      }
      if (performance.now() - startedAt > limitMs)
        throw failure("unknown_outcome", `Aloft gave up waiting for ${what} on GCP.`);
      await setTimeout(pauseMs, undefined, { signal: this.#signal });
    }
  }

  async #exchange(url: string, request: Request, isChange: boolean, renew: boolean) {
    const { method, query, body, startsBill } = request;
    const headers = await this.#login.headers(renew);
    const send = () =>
      gaxios.request<string>({
        url,
        method,
        params: query,
        data: body,
        headers,
        responseType: "text",
        validateStatus: () => true,
        signal: this.#signal,
        timeout: REQUEST_TIMEOUT_MS,
      });
    try {
      const { status, data } = await (startsBill ? send() : resendIfDropped(send));
      return { status, content: tryParseJson(data) };
    } catch (error) {
      this.#signal.throwIfAborted();
      // The error itself is left behind, as it holds the request's token.
      throw failure(
        isChange && !wasNeverSent(error) ? "unknown_outcome" : "transient",
        "GCP did not answer.",
        {
          detail: errorMessage(error),
          next: `Check that this machine can reach ${new URL(url).host}.`,
          scope: WHOLE_CLOUD,
        },
      );
    }
  }
}

function understand<T>(content: unknown, schema: z.ZodType<T>, isChange: boolean): T {
  const parsed = schema.safeParse(content);
  if (parsed.success) return parsed.data;
  throw failure(isChange ? "unknown_outcome" : "transient", "GCP gave an answer that Aloft cannot read.", {
    detail: z.prettifyError(parsed.error),
  });
}
