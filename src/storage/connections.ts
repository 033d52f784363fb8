// Connections to a store that are kept for the next request, through the user's proxy if there is one.
import { Agent as PlainAgent } from "node:http";
import { Agent as SecureAgent } from "node:https";
import { HttpsProxyAgent } from "https-proxy-agent";
import { proxyVariableFor } from "../base/proxy-variables.ts";
import { failure } from "../protocol/failure.ts";

export function httpUrl(typed: string, origin: string): URL {
  if (/^https?:\/\//.test(typed) && URL.canParse(typed)) return new URL(typed);
  // It may hold a password, so it is not repeated.
  throw failure("invalid_request", `${origin} is not an http:// or https:// URL.`, {
    next: "Correct it. The server reads variables when it starts, so run `aloft api stop` after changing one.",
  });
}

/** As for the clouds' APIs, only HTTPS goes through a proxy. */
export function agentFor(url: URL): PlainAgent {
  const options = { keepAlive: true };
  if (url.protocol === "http:") return new PlainAgent(options);
  const proxy = proxyVariableFor(url);
  if (!proxy) return new SecureAgent(options);
  return new HttpsProxyAgent(
    httpUrl(proxy.includes("://") ? proxy : `http://${proxy}`, "HTTPS_PROXY"),
    options,
  );
}
