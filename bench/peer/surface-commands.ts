// SkyPilot's commands and flags that Aloft's parser does not take in the same way.
import { Writable } from "node:stream";
import type { Command } from "commander";
import { UNBUILT_COMMANDS, UNBUILT_FLAGS } from "../../src/cli/definitions/unbuilt.ts";
import { Ui } from "../../src/cli/output/ui.ts";
import { buildProgram } from "../../src/cli/program.ts";

export interface TheirCommand {
  path: string[];
  flags: { name: string; takesValue: boolean; choices: string[] }[];
}

export interface Difference {
  /** As docs/migrating.md must spell it. */
  name: string;
  /** `refused` is refused by name. Anything else says what is wrong. */
  kind: string;
}

export function compareCommands(theirs: TheirCommand[]): Difference[] {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const program = buildProgram(new Ui(nowhere, nowhere, {}), { onCommand() {}, onExitCode() {} });
  return theirs.flatMap((their) => compareCommand(program, their));
}

function compareCommand(program: Command, { path, flags }: TheirCommand): Difference[] {
  let ours = program;
  const words: string[] = [];
  for (const word of path) {
    const found = ours.commands.find((one) => one.name() === word || one.aliases().includes(word));
    if (!found) return [{ name: path.join(" "), kind: "unknown command" }];
    ours = found;
    words.push(found.name());
    if (words.join(" ") in UNBUILT_COMMANDS) return [{ name: words.join(" "), kind: "refused" }];
  }
  const refused = Object.keys(UNBUILT_FLAGS[words.join(" ")] ?? {});
  return flags.flatMap(({ name: flag, takesValue, choices }): Difference[] => {
    const name = [...words, flag].join(" ");
    const option = ours.options.find(({ short, long }) => short === flag || long === flag);
    if (!option) return ours.parseOptions([flag]).unknown.length > 0 ? [{ name, kind: "unknown flag" }] : [];
    if (refused.includes(option.flags)) return [{ name: [...words, option.long].join(" "), kind: "refused" }];
    if (takesValue !== (option.required || option.optional))
      return [{ name, kind: takesValue ? "takes no value" : "needs a value" }];
    const allowed = option.argChoices?.map((choice) => choice.toLowerCase());
    const lacking = choices.filter((choice) => allowed && !allowed.includes(choice.toLowerCase()));
    return lacking.map((choice) => ({ name: `${name} ${choice}`, kind: "unknown choice" }));
  });
}
