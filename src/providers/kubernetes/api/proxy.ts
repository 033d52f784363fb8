// The proxy through which an API server is reached, by kubectl's rules.
import { type Agent, Agent as HttpAgent } from "node:http";
import { Agent as HttpsAgent } from "node:https";
import { HttpsProxyAgent } from "https-proxy-agent";
import { SocksProxyAgent } from "socks-proxy-agent";
import { proxyVariableFor } from "../../../base/proxy-variables.ts";
import { failure } from "../../../protocol/failure.ts";
import type { KubeContext } from "../kubeconfig.ts";
import { WHOLE_CONTEXT } from "./errors.ts";

/** Idle connections are closed before a load balancer drops them without a word. */
const POOL = { keepAlive: true, timeout: 30_000, maxFreeSockets: 16 };

export function proxyFor({ name, cluster }: KubeContext, env = process.env): URL | undefined {
  const typed = cluster["proxy-url"] || proxyVariableFor(new URL(cluster.server), env);
  if (!typed) return undefined;
  const address = typed.includes("://") ? typed : `http://${typed}`;
  if (/^(https?|socks5h?):/.test(address) && URL.canParse(address)) return new URL(address);
  throw failure("invalid_request", `The proxy for Kubernetes context ${name} is not a valid address.`, {
    next: "Give `proxy-url` or HTTPS_PROXY as an http://, https:// or socks5:// URL.",
    scope: WHOLE_CONTEXT,
  });
}

export function agentFor(server: URL, proxy: URL | undefined): Agent {
  if (!proxy) return server.protocol === "https:" ? new HttpsAgent(POOL) : new HttpAgent(POOL);
  if (!proxy.protocol.startsWith("socks")) return new HttpsProxyAgent(proxy, POOL);
  // The proxy looks the name up, as it does for kubectl.
  return new SocksProxyAgent(proxy.href.replace(/^socks5:/, "socks5h:"), POOL);
}
