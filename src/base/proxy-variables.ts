import { BlockList, isIP } from "node:net";
import { bareHost, isLoopback } from "./hosts.ts";

/** What HTTPS_PROXY or HTTP_PROXY says for this server, unless it is on loopback or NO_PROXY lists it. */
export function proxyVariableFor(server: URL, env = process.env): string | undefined {
  const variable = (lower: string) => env[lower.toUpperCase()] || env[lower];
  const isExempt = isLoopback(server) || (variable("no_proxy") ?? "").split(/[\s,]+/).some(exempts(server));
  return isExempt ? undefined : variable(`${server.protocol.slice(0, -1)}_proxy`);
}

function exempts(server: URL): (entry: string) => boolean {
  const host = bareHost(server);
  const port = server.port || (server.protocol === "https:" ? "443" : "80");
  return (typed) => {
    const entry = typed.toLowerCase();
    if (entry === "*" || entry === host) return true;
    if (entry.includes("/")) return isInRange(host, entry);
    const [, domain, wantedPort = port] = /^\*?\[?(.+?)\]?(?::(\d+))?$/.exec(entry) ?? [];
    if (!domain || wantedPort !== port) return false;
    // As for curl, `.example.com` covers example.com itself.
    return `.${host}`.endsWith(domain.startsWith(".") ? domain : `.${domain}`);
  };
}

function isInRange(host: string, range: string): boolean {
  const [network = "", bits] = range.split("/");
  if (!isIP(host) || isIP(host) !== isIP(network)) return false;
  const family = isIP(host) === 6 ? "ipv6" : "ipv4";
  const list = new BlockList();
  try {
    list.addSubnet(network, Number(bits), family);
  } catch {
    return false;
  }
  return list.check(host, family);
}
