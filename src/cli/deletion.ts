// What `volumes delete`, `storage delete` and `serve down` have in common.
import { AloftError, summarize } from "../protocol/failure.ts";
import { EXIT, usageError } from "./exit-codes.ts";
import { someOf } from "./output/format.ts";
import type { Ui } from "./output/ui.ts";
import { isPattern } from "./selection.ts";

export interface DeleteFlags {
  all?: boolean;
  purge?: boolean;
  yes?: boolean;
  async?: boolean;
}

export function checkSelection(noun: string, names: string[], { all = false }: DeleteFlags): void {
  if (names.length > 0 === all) throw usageError(`Give either the names of ${noun}s or --all.`);
  if (names.includes("")) throw usageError(`The name of a ${noun} cannot be empty.`);
}

export function sayUnmatched(ui: Ui, noun: string, names: string[]): void {
  for (const name of names)
    ui.say(isPattern(name) ? `No ${noun} matches ${name}.` : `There is no ${noun} named ${name}.`);
}

export function consequences(fates: { name: string; deletesData: boolean }[]): string {
  const namesOf = (deletesData: boolean) =>
    someOf(fates.filter((fate) => fate.deletesData === deletesData).map(({ name }) => name));
  const [deleted, kept] = [namesOf(true), namesOf(false)];
  const sentences = [
    deleted && `Deleting ${deleted}, data included.`,
    kept && `Forgetting ${kept}, whose data stays.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** Side by side, and one failure stops no other. `listing` is the command that shows them. Gives the exit code. */
export async function deleteEach<Item>(
  ui: Ui,
  listing: string,
  items: Item[],
  keysOf: (item: Item) => object,
  remove: (item: Item) => Promise<{ outcome: string; warnings: string[]; news: string }>,
): Promise<number> {
  async function attempt(item: Item) {
    try {
      const { outcome, warnings, news } = await remove(item);
      ui.warn(warnings);
      ui.print(news);
      return { ...keysOf(item), outcome, failure_reason: null, failure: null };
    } catch (error) {
      if (!(error instanceof AloftError)) throw error;
      ui.showFailure(error.failure);
      return {
        ...keysOf(item),
        outcome: "failed",
        failure_reason: summarize(error.failure),
        failure: error.failure,
      };
    }
  }
  const results = await ui.interruption.submitting("a request", listing, () =>
    ui.progress.during("Deleting", Promise.all(items.map(attempt))),
  );
  ui.report(results);
  return results.some((result) => result.failure) ? EXIT.failure : EXIT.success;
}
