export const MAX_PORT = 65_535;

export function boundsOf(range: string): { first: number; last: number } {
  const [first = 0, last = first] = range.split("-").map(Number);
  return { first, last };
}

/** The ports of ranges such as `80` and `8000-8010`, with at most `limit` of each range. */
export function expandPorts(ranges: string[], limit = Infinity): number[] {
  const ports = ranges.flatMap((range) => {
    const { first, last } = boundsOf(range);
    return Array.from({ length: Math.min(last - first + 1, limit) }, (_, offset) => first + offset);
  });
  return [...new Set(ports)];
}

export function hostAndPort(host: string, port: number): string {
  return `${host.includes(":") ? `[${host}]` : host}:${port}`;
}
