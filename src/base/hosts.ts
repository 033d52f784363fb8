/** A URL's host, without the brackets of an IPv6 address. */
export const bareHost = (url: URL) => url.hostname.replace(/^\[|\]$/g, "");

export function isLoopbackHost(host: string): boolean {
  return /^(localhost|127(\.\d+){3}|::1)$/.test(host);
}

export function isLoopback(url: URL): boolean {
  return isLoopbackHost(bareHost(url));
}
