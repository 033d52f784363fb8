import { useLayoutEffect, useState } from "preact/hooks";

/** State that outlives any one component. */
export class Value<T> {
  #current: T;
  readonly #watchers = new Set<(value: T) => void>();

  constructor(initial: T) {
    this.#current = initial;
  }

  get current(): T {
    return this.#current;
  }

  set(value: T): void {
    if (Object.is(value, this.#current)) return;
    this.#current = value;
    for (const watcher of [...this.#watchers]) watcher(value);
  }

  watch(watcher: (value: T) => void): () => void {
    this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }
}

export function useValue<T>(value: Value<T>): T {
  const [, show] = useState(value.current);
  useLayoutEffect(() => {
    show(value.current);
    return value.watch(show);
  }, [value]);
  return value.current;
}
