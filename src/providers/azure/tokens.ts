// Access tokens, from Azure's standard chain of credentials.
import { DefaultAzureCredential } from "@azure/identity";
import { errorMessage } from "../../base/errors.ts";
import { type AloftError, failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import { LOG_IN } from "./error-rules.ts";
import type { Subscription } from "./subscription.ts";

const SCOPE = "https://management.azure.com/.default";
const RENEW_BEFORE_MS = 120_000;
const TIMEOUT_MS = 60_000;
const NETWORK_TROUBLE = /network_error|ENOTFOUND|EAI_AGAIN|ECONNRESET|Max retries exceeded/;

export class Tokens {
  #held: { owner: string; token: string; expiresAt: number } | undefined;
  /** The CLI takes a second to give a token, so those who need one at once share the wait. */
  readonly #pending = new Map<string, Promise<string>>();
  readonly #scope: string;

  constructor(scope = SCOPE) {
    this.#scope = scope;
  }

  async get(subscription: Subscription): Promise<string> {
    const owner = JSON.stringify(subscription);
    const held = this.#held;
    if (held?.owner === owner && held.expiresAt - RENEW_BEFORE_MS > Date.now()) return held.token;
    const pending =
      this.#pending.get(owner) ?? this.#fetch(subscription, owner).finally(() => this.#pending.delete(owner));
    this.#pending.set(owner, pending);
    return pending;
  }

  discard(token: string): void {
    if (this.#held?.token === token) this.#held = undefined;
  }

  async #fetch({ tenantId }: Subscription, owner: string): Promise<string> {
    try {
      // A new chain each time, as an old one keeps the tokens of an old login.
      const chain = new DefaultAzureCredential({ tenantId, processTimeoutInMs: TIMEOUT_MS });
      const abortSignal = AbortSignal.timeout(TIMEOUT_MS);
      const { token, expiresOnTimestamp } = await chain.getToken(this.#scope, { abortSignal });
      this.#held = { owner, token, expiresAt: expiresOnTimestamp };
      return token;
    } catch (error) {
      throw loginFailure(errorMessage(error));
    }
  }
}

function loginFailure(text: string): AloftError {
  // The chain reports on each of its links, most of which were never set up.
  const lines = text.split("\n");
  const telling =
    lines.find((line) => line.includes("AADSTS")) ?? lines.find((line) => /Azure CLI|az login/.test(line));
  if (!text.includes("AADSTS") && NETWORK_TROUBLE.test(text)) {
    const detail = lines.find((line) => NETWORK_TROUBLE.test(line));
    return failure("transient", "Azure's login service could not be reached.", {
      detail,
      scope: WHOLE_CLOUD,
    });
  }
  return failure("auth", "Aloft has no working Azure login.", {
    detail: (telling ?? text).replace(/^CredentialUnavailableError: /, ""),
    next: LOG_IN,
    scope: WHOLE_CLOUD,
  });
}
