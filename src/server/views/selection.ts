// Which things a list's names and patterns choose.
import type { User } from "../../state/records.ts";
import { isListed, listedOwner } from "../access/ownership.ts";
import type { Caller } from "../visit.ts";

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
  if (!isGlob) return (name) => name === pattern;
  const steps = (pattern.match(/\[[!^]?[^[\]]+\]|\*+|./g) ?? []).map(stepOf);
  return (name) => fits(name, steps);
}

/** Any text, or a test of one character. */
type Step = "*" | ((character: string) => boolean);

function stepOf(piece: string): Step {
  if (piece.startsWith("*")) return "*";
  if (piece.length === 1) return (character) => piece === "?" || character === piece;
  const isNegated = /^\[[!^]./.test(piece.slice(0, -1));
  const ranges = [...piece.slice(isNegated ? 2 : 1, -1).matchAll(/(.)(?:-(.))?/g)];
  return (character) =>
    isNegated !== ranges.some(([, first = "", last = first]) => first <= character && character <= last);
}

/** Goes back only to the latest `*`. A regular expression goes back to each, which can hold the server for hours. */
function fits(name: string, steps: Step[]): boolean {
  let star: { next: number; at: number } | undefined;
  let next = 0;
  for (let at = 0; at < name.length; ) {
    const step = steps[next++];
    if (step === "*") star = { next, at };
    else if (step?.(name.charAt(at))) at++;
    else if (star) [next, at] = [star.next, ++star.at];
    else return false;
  }
  return steps.length === next + (steps[next] === "*" ? 1 : 0);
}
