import { appendFileSync, mkdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { ifExists } from "../../base/errors.ts";
import { aloftHome } from "../../base/home.ts";
import { quote } from "../../base/shell.ts";
import { SHELLS, type Shell } from "../definitions/options.ts";
import { usageError } from "../exit-codes.ts";
import { SCRIPTS } from "./scripts.ts";

const MARK = "# Aloft's tab completion";

/** Gives the sentence to show. */
export function installCompletion(name: string): string {
  const shell = shellNamed(name);
  const { script, startupFile } = filesOf(shell);
  mkdirSync(dirname(script), { recursive: true, mode: 0o700 });
  writeFileSync(script, SCRIPTS[shell]);
  if (startupFile) {
    const rest = removeOurLine(startupFile);
    const separator = rest === "" || rest.endsWith("\n") ? "" : "\n";
    appendFileSync(
      startupFile,
      `${separator}if [ -f ${quote(script)} ]; then . ${quote(script)}; fi ${MARK}\n`,
    );
  }
  return `Tab completion is set up in ${startupFile ?? script}. It works in new ${shell} sessions.`;
}

export function uninstallCompletion(name: string): string {
  const shell = shellNamed(name);
  const { script, startupFile } = filesOf(shell);
  if (startupFile) removeOurLine(startupFile);
  rmSync(script, { force: true });
  return `Tab completion is removed from new ${shell} sessions.`;
}

function shellNamed(name: string): Shell {
  const wanted = name === "auto" ? basename(process.env.SHELL ?? "") : name;
  const shell = SHELLS.find((candidate) => candidate === wanted);
  if (shell) return shell;
  throw usageError("$SHELL names no shell that Aloft can complete for.", `Give one of ${SHELLS.join(", ")}.`);
}

function filesOf(shell: Shell): { script: string; startupFile?: string } {
  const { XDG_CONFIG_HOME, ZDOTDIR } = process.env;
  if (shell === "fish") {
    return {
      script: join(XDG_CONFIG_HOME || join(homedir(), ".config"), "fish", "completions", "aloft.fish"),
    };
  }
  const startupFile = shell === "zsh" ? join(ZDOTDIR || homedir(), ".zshrc") : join(homedir(), ".bashrc");
  return { script: join(aloftHome(), `completion.${shell}`), startupFile };
}

/** Gives what remains. The file is changed in place, as it is often a link, and its other bytes are kept. */
function removeOurLine(path: string): string {
  const text = ifExists(() => readFileSync(path, "latin1")) ?? "";
  const lines = text.split(/(?<=\n)/);
  const rest = lines.filter((line) => !line.trimEnd().endsWith(MARK)).join("");
  if (rest === text) return rest;
  // Emptied first, it could stay empty on a full disk.
  writeFileSync(path, rest, { encoding: "latin1", flag: "r+" });
  truncateSync(path, rest.length);
  return rest;
}
