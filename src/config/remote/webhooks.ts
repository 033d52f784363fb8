// Whether an address lies under one that an admin has allowed. Pure.

/** A server that decodes these before it routes would see another path than the one that was compared. */
const HIDDEN_SEPARATOR = /%(2f|5c|2e|25)|\.\.;/i;

export function isAllowedWebhook(address: string, allowed: readonly string[] = []): boolean {
  const url = parse(address);
  if (!url || url.username || url.password || HIDDEN_SEPARATOR.test(url.pathname)) return false;
  return allowed.some((entry) => {
    const base = parse(entry);
    if (base?.origin !== url.origin) return false;
    const isUnder = `${url.pathname}/`.startsWith(base.pathname.replace(/\/?$/, "/"));
    return isUnder && (base.search === "" || base.search === url.search);
  });
}

function parse(address: string): URL | undefined {
  const url = URL.canParse(address) ? new URL(address) : undefined;
  return url?.protocol === "http:" || url?.protocol === "https:" ? url : undefined;
}
