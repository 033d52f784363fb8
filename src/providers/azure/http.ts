// One exchange with Azure Resource Manager, through the user's proxy if there is one.
import { type IncomingHttpHeaders, request as plainRequest } from "node:http";
import { request as secureRequest } from "node:https";
import { text } from "node:stream/consumers";
import { HttpsProxyAgent } from "https-proxy-agent";
import { tryParseJson } from "../../base/json.ts";
import { addressIn, proxyFor } from "../vm/requests.ts";

const TIMEOUT_MS = 60_000;

export interface Reply {
  status: number;
  headers: IncomingHttpHeaders;
  /** Undefined if it is not JSON. */
  body: unknown;
}

export interface Message {
  method: string;
  url: URL;
  token: string;
  body?: unknown;
}

export function endpoint(): string {
  const typed = process.env.AZURE_RESOURCE_MANAGER_ENDPOINT || "https://management.azure.com";
  return addressIn("AZURE_RESOURCE_MANAGER_ENDPOINT", typed).origin;
}

export function exchange({ method, url, token, body }: Message, cancel?: AbortSignal): Promise<Reply> {
  const payload = body === undefined ? "" : JSON.stringify(body);
  const headers = {
    authorization: `Bearer ${token}`,
    accept: "application/json",
    "user-agent": "aloft",
    ...(payload && { "content-type": "application/json" }),
    ...(method !== "GET" && { "content-length": Buffer.byteLength(payload) }),
  };
  const proxy = proxyFor(url);
  const request = url.protocol === "https:" ? secureRequest : plainRequest;
  const options = {
    method,
    headers,
    signal: cancel,
    timeout: TIMEOUT_MS,
    agent: proxy && new HttpsProxyAgent(proxy),
  };
  return new Promise((resolve, reject) => {
    const sent = request(url, options, (response) => {
      const head = { status: response.statusCode ?? 0, headers: response.headers };
      text(response).then((content) => resolve({ ...head, body: tryParseJson(content) }), reject);
    });
    sent.on("timeout", () => sent.destroy(new Error(`No answer for ${TIMEOUT_MS / 1000} seconds`)));
    sent.on("error", reject).end(payload);
  });
}
