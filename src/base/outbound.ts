// Requests from the server to the outside, which on many a company's network must go through a proxy.
import { isLoopback } from "./hosts.ts";

const PROXY_VARIABLES = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];

export interface Outgoing {
  method?: string;
  headers?: Record<string, string>;
  body?: string;
  redirect?: "manual";
  signal: AbortSignal;
}

/** `fetch` ignores the proxy variables. Not for the agent, which is one file and so lacks proxied-fetch.ts. */
export async function fetchOutside(address: string, request: Outgoing): Promise<Response> {
  const isDirect = isLoopback(new URL(address)) || !PROXY_VARIABLES.some((name) => process.env[name]);
  return fetchWithLogin(
    address,
    request,
    isDirect ? fetch : (await import("./proxied-fetch.ts")).proxiedFetch,
  );
}

/** `fetch` refuses a URL that holds a login, as a mirror's or a webhook's may, so that goes in a header. */
export function fetchWithLogin(
  address: string,
  request: Outgoing,
  send: (url: URL, request: Outgoing) => Promise<Response> = fetch,
): Promise<Response> {
  const url = new URL(address);
  const headers = { ...request.headers };
  if (url.username || url.password) {
    const login = decodeURIComponent(`${url.username}:${url.password}`);
    headers.authorization = `Basic ${Buffer.from(login).toString("base64")}`;
    [url.username, url.password] = ["", ""];
  }
  return send(url, { ...request, headers });
}

export function withoutPassword(url: string): string {
  return url.replace(/\/\/[^/]*@/, "//");
}
