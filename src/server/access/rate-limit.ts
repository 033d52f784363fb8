/** A token bucket for each key. Beyond `maxKeys`, the one seen longest ago is forgotten. */
export class RateLimit {
  readonly #perSecond: number;
  readonly #burst: number;
  readonly #maxKeys: number;
  readonly #buckets = new Map<string, { left: number; at: number }>();

  constructor({
    perSecond,
    burst,
    maxKeys = 10_000,
  }: { perSecond: number; burst: number; maxKeys?: number }) {
    this.#perSecond = perSecond;
    this.#burst = Math.max(1, burst);
    this.#maxKeys = maxKeys;
  }

  /** Gives 0 if `key` may go ahead, or else the seconds until it may. */
  take(key: string, now = performance.now()): number {
    const { left, at } = this.#buckets.get(key) ?? { left: this.#burst, at: now };
    const available = Math.min(this.#burst, left + ((now - at) / 1000) * this.#perSecond);
    const isAllowed = available >= 1;
    this.#buckets.delete(key);
    this.#buckets.set(key, { left: isAllowed ? available - 1 : available, at: now });
    for (const oldest of this.#buckets.keys()) {
      if (this.#buckets.size <= this.#maxKeys) break;
      this.#buckets.delete(oldest);
    }
    return isAllowed ? 0 : Math.ceil((1 - available) / this.#perSecond);
  }
}
