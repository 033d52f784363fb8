// Puts into words what can go wrong between a client and a team's server.
import type { IncomingMessage } from "node:http";
import { errorCode, errorMessage } from "../base/errors.ts";
import { API_VERSION } from "../protocol/api.ts";
import { AloftError, failure } from "../protocol/failure.ts";
import { failureIn } from "./link.ts";
import type { Login } from "./login.ts";

const LOG_IN = "Get a token from an admin, and run `aloft api login`.";
const OR_OWN_SERVER = "For this machine's own server, run `aloft api logout` and unset ALOFT_ENDPOINT.";
/** 520 and above are Cloudflare's words for the same. */
const GATEWAY_STATUSES = [502, 503, 504, 520, 521, 522, 523, 524];
const MAX_DETAIL_LENGTH = 200;

export function explainNetworkError(endpoint: string, cause: unknown): AloftError {
  const code = errorCode(cause) ?? "";
  const detail = errorMessage(cause) || code;
  const unreachable = (name: string, message: string, next: string) =>
    failure("unreachable", message, { code: name, detail, next, cause });

  if (code === "ENOTFOUND" || code === "EAI_AGAIN") {
    const message = `The name of Aloft's server at ${endpoint} cannot be looked up.`;
    return unreachable("no_server", message, "Check its spelling, and your network or VPN.");
  }
  if (/CERT|SELF_SIGNED|UNABLE_TO_(GET|VERIFY)|INVALID_CA/.test(code)) {
    const message = `The certificate of the server at ${endpoint} cannot be trusted, so nothing was sent to it.`;
    return unreachable("bad_certificate", message, adviceOnCertificate(code));
  }
  if (code === "EPROTO" || code.startsWith("ERR_SSL")) {
    const next = "If it serves plain HTTP, its endpoint begins with http://.";
    return unreachable("not_aloft", `The server at ${endpoint} does not speak TLS.`, next);
  }
  if (code.startsWith("HPE_")) {
    return unreachable("not_aloft", `What answers at ${endpoint} does not speak HTTP.`, "Check the port.");
  }
  const mayWantTls = code === "ECONNRESET" && endpoint.startsWith("http:");
  const check = mayWantTls ? "whether its endpoint begins with https://" : "your network or VPN";
  const what = code === "ECONNREFUSED" ? "refuses connections" : "does not answer";
  const next = `Check that it is running, and ${check}. ${OR_OWN_SERVER}`;
  return unreachable("no_server", `Aloft's server at ${endpoint} ${what}.`, next);
}

function adviceOnCertificate(code: string): string {
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID")
    return "Reach the server by a name that its certificate lists.";
  if (code === "CERT_HAS_EXPIRED" || code === "CERT_NOT_YET_VALID") {
    return "Check this machine's clock, or ask the server's admin to renew it.";
  }
  return "If a private authority signed it, name that one with `aloft api login --ca-file FILE` or ALOFT_CA_FILE.";
}

/** Any answer but a success, whether it is the server's own or that of something in front of it. */
export function explainAnswer(
  { endpoint, token }: Login,
  response: IncomingMessage,
  body: string,
): AloftError {
  const { statusCode: status = 0, headers } = response;
  const own = failureIn(body);
  if (own && status === 401) {
    const message = token
      ? own.message
      : `Aloft's server at ${endpoint} needs a token, and there is none for it.`;
    return new AloftError({ ...own, message, next: LOG_IN });
  }
  if (own) return new AloftError(own);

  const detail = `status ${status}${gistOf(body)}`;
  if (status >= 300 && status < 400) {
    const [target = "another address"] = headers.location?.split(/\/api\/|[?#]/) ?? [];
    return failure("unreachable", `${endpoint} redirects to ${target}, and a token is never sent on.`, {
      code: "redirected",
      next: "If that is Aloft's server, log in to it. If it is a sign-in page, the proxy must let /api/ through.",
    });
  }
  if (GATEWAY_STATUSES.includes(status)) {
    return failure("unreachable", `The proxy at ${endpoint} cannot reach Aloft's server.`, {
      code: "no_server",
      detail,
      next: "Try again in a while, or tell the server's admin.",
    });
  }
  if (status === 429) {
    return failure("transient", `The proxy at ${endpoint} takes no more requests for now.`, { detail });
  }
  if (status === 413) {
    const next = "Ask the server's admin to raise the proxy's limit on a request's body.";
    return failure("invalid_request", `The request is too large for the proxy at ${endpoint}.`, {
      detail,
      next,
    });
  }
  return failure("unreachable", `What answers at ${endpoint} is not Aloft's server.`, {
    code: "not_aloft",
    detail,
    next: "Check the endpoint's scheme, port and path, and that any proxy lets /api/ through.",
  });
}

/** A page's title, or else its first words, with nothing that a terminal would act on. */
function gistOf(body: string): string {
  const start = body.slice(0, 20 * MAX_DETAIL_LENGTH);
  const text = /<title>([^<]*)/i.exec(start)?.[1] ?? start.replace(/<[^>]*>/g, " ");
  const gist = text.replace(/[\s\p{Cc}]+/gu, " ").trim();
  return gist && `: ${gist.slice(0, MAX_DETAIL_LENGTH)}`;
}

export function otherApiVersion(endpoint: string, version: number): AloftError {
  const message = `The server at ${endpoint} has version ${version} of Aloft's API, and this client version ${API_VERSION}.`;
  return failure("unsupported", message, {
    code: "api_version",
    next: version > API_VERSION ? "Upgrade Aloft on this machine." : "Ask the server's admin to upgrade it.",
  });
}

export function outcomeUnknown({ failure: lost }: AloftError): AloftError {
  return failure(
    "unknown_outcome",
    "The server's answer was lost, so the change may or may not have been made.",
    {
      detail: lost.message,
      next: "Look whether it was, before you try again.",
    },
  );
}
