// Which things a list's names and patterns choose.
import picomatch from "picomatch";
import type { User } from "../state/records.ts";
import { isListed, listedOwner } from "./ownership.ts";
import type { Caller } from "./visit.ts";

/** A whole name reaches anyone's thing. A pattern, or no name at all, keeps to the caller's without `all_users`. */
export function select<Item>(
  caller: Caller,
  all: readonly Item[],
  { names, all_users: allUsers }: { names: string[]; all_users?: boolean },
  describe: (item: Item) => { name: string; user?: User },
): { chosen: Item[]; unmatched: string[] } {
  const owner = listedOwner(caller, allUsers);
  if (names.length === 0)
    return { chosen: all.filter((item) => isListed(owner, describe(item).user)), unmatched: [] };
  const tests = names.map((pattern) => {
    const matches = matcherOf(pattern);
    return (item: Item) => {
      const { name, user } = describe(item);
      return name === pattern || (isListed(owner, user) && matches(name));
    };
  });
  return {
    chosen: all.filter((item) => tests.some((test) => test(item))),
    unmatched: names.filter((_, index) => !all.some((item) => tests[index]?.(item))),
  };
}

/** `*`, `?` and `[…]` alone: a pattern decides what `down` removes, so it must mean nothing unexpected. */
export function matcherOf(pattern: string): (name: string) => boolean {
  const isGlob = /[*?[]/.test(pattern) && /^[\w.*?[\]^!-]+$/.test(pattern);
  return isGlob ? picomatch(pattern.replaceAll("[!", "[^"), { nonegate: true }) : (name) => name === pattern;
}
