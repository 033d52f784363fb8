// What every cloud's client must know of the way from the server to its API.
import { errorCode } from "../../base/errors.ts";
import { proxyVariableFor } from "../../base/proxy-variables.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";

/** The next connection in the pool may have been dropped too. */
const SENDS_IF_DROPPED = 3;

/** After such an error nothing can have changed. */
export function wasNeverSent(error: unknown): boolean {
  return ["ENOTFOUND", "EAI_AGAIN", "ECONNREFUSED"].includes(errorCode(error) ?? "");
}

/**
 * Clouds and firewalls close idle connections, which shows only when one is used again. The request may have
 * arrived all the same, so this is not for one that starts a bill: the server must record its doubt about that.
 */
export async function resendIfDropped<T>(send: () => Promise<T>): Promise<T> {
  for (let sends = 1; ; sends++) {
    try {
      return await send();
    } catch (error) {
      const wasDropped = ["ECONNRESET", "EPIPE"].includes(errorCode(error) ?? "");
      if (!wasDropped || sends === SENDS_IF_DROPPED) throw error;
    }
  }
}

/** The address may hold a password, so an error does not repeat it. */
export function addressIn(variable: string, typed: string): URL {
  if (/^https?:\/\//.test(typed) && URL.canParse(typed)) return new URL(typed);
  throw failure("invalid_request", `${variable} is not an http:// or https:// URL.`, {
    next: "Correct or unset it, then run `aloft api stop`.",
    scope: WHOLE_CLOUD,
  });
}

export function proxyFor(url: URL, env = process.env): URL | undefined {
  const typed = url.protocol === "https:" ? proxyVariableFor(url, env) : undefined;
  if (!typed) return undefined;
  return addressIn("HTTPS_PROXY", typed.includes("://") ? typed : `http://${typed}`);
}
