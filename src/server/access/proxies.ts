import type { IncomingMessage } from "node:http";
import { BlockList, isIP } from "node:net";
import { failure } from "../../protocol/failure.ts";

const familyOf = (address: string) => (isIP(address) === 6 ? "ipv6" : "ipv4");
const unmapped = (address: string) => address.replace(/^::ffff:(?=\d+\.)/i, "");

/** Gives the function that finds a client's address, believing X-Forwarded-For only as far as `proxies` wrote it. */
export function clientAddressBehind(proxies: string[]): (incoming: IncomingMessage) => string {
  const trusted = new BlockList();
  for (const proxy of proxies) trust(trusted, proxy);
  return (incoming) => {
    let address = unmapped(incoming.socket.remoteAddress ?? "unknown");
    if (proxies.length === 0) return address;
    const hops = String(incoming.headers["x-forwarded-for"] ?? "").split(",");
    for (const hop of hops.reverse().map((text) => text.trim())) {
      if (!isIP(hop) || !trusted.check(address, familyOf(address))) break;
      address = unmapped(hop);
    }
    return address;
  };
}

function trust(trusted: BlockList, proxy: string): void {
  const [, address = "", bits] = /^([^/]+)(?:\/(\d+))?$/.exec(proxy) ?? [];
  try {
    if (bits === undefined) trusted.addAddress(address, familyOf(address));
    else trusted.addSubnet(address, Number(bits), familyOf(address));
  } catch {
    throw failure("invalid_request", `trusted_proxies: ${proxy} is not an IP address or a range.`, {
      next: "In server.yaml, write one such as 127.0.0.1 or 10.0.0.0/8.",
    });
  }
}
