// Reads the user's own OpenSSH config, and adds one line to it.
import * as fs from "node:fs";
import { dirname, join, resolve } from "node:path";
import picomatch from "picomatch";
import { ifExists } from "../base/errors.ts";
import { expandHome, writeAtomically } from "../base/files.ts";

export interface UserConfig {
  /** The words of its `Host` lines, in lower case. */
  hosts: Set<string>;
  includesOurs: boolean;
}

/** Makes `text` one argument in a config file. */
export function configWord(text: string): string {
  return `"${text.replace(/["\\]/g, "\\$&")}"`;
}

/** The path is a glob. Only newer versions of OpenSSH expand `%` and `$` in it, so no escape suits them all. */
export function includeLine(path: string): string {
  return `Include ${configWord(path.replace(/[*?[\\]/g, "\\$&").replace(/[%$]/g, "?"))}`;
}

/** Follows includes, other than that of `ourConfig`. What cannot be read is passed over. */
export function readUserConfig(userConfig: string, ourConfig: string): UserConfig {
  const config: UserConfig = { hosts: new Set(), includesOurs: false };
  const sshFolder = dirname(userConfig);
  const ours = attempt(() => fs.realpathSync(ourConfig));
  const seen = new Set<string>();

  function read(path: string) {
    const file = attempt(() => fs.realpathSync(path));
    if (!file || seen.has(file)) return;
    seen.add(file);
    if (file === ours) {
      config.includesOurs = true;
      return;
    }
    const text = attempt(() => fs.readFileSync(file, "utf8")) ?? "";
    for (const [, keyword = "", rest = ""] of text.matchAll(/^[ \t]*(host|include)[ \t=]+(.*)/gim)) {
      for (const word of splitWords(rest)) {
        if (keyword.toLowerCase() === "host") config.hosts.add(word.toLowerCase());
        else expandGlob(resolve(sshFolder, expandHome(word, dirname(sshFolder)))).forEach(read);
      }
    }
  }

  read(userConfig);
  return config;
}

/** Puts `line` first, where no `Host` block can limit it. Throws if the file is not to be written. */
export function prependLine(userConfig: string, line: string): void {
  const file = ifExists(() => fs.realpathSync(userConfig));
  if (!file) {
    fs.mkdirSync(dirname(userConfig), { recursive: true, mode: 0o700 });
    fs.appendFileSync(userConfig, `${line}\n`, { mode: 0o600 });
    return;
  }
  // Renaming would replace a file that its owner has protected, and root may write to anything.
  const stats = fs.statSync(file);
  if (!stats.isFile() || (stats.mode & 0o200) === 0) throw new Error("it is read-only");
  fs.accessSync(file, fs.constants.W_OK);
  writeAtomically(file, Buffer.concat([Buffer.from(`${line}\n`), fs.readFileSync(file)]));
  fs.chmodSync(file, stats.mode);
  if (process.geteuid?.() === 0) fs.chownSync(file, stats.uid, stats.gid);
}

function splitWords(text: string): string[] {
  const words: string[] = [];
  for (const [word] of text.matchAll(/(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'\\])+/g)) {
    if (word.startsWith("#")) break;
    const unquoted = word.replace(/"((?:\\.|[^"\\])*)"|'([^']*)'/g, "$1$2");
    words.push(unquoted.replace(/\\(["'\\ ])/g, "$1"));
  }
  return words;
}

function expandGlob(pattern: string): string[] {
  let paths = ["/"];
  for (const part of pattern.split("/").filter(Boolean)) {
    if (!/[*?[\\]/.test(part)) {
      paths = paths.map((folder) => join(folder, part));
      continue;
    }
    // These mean something to picomatch, but not to OpenSSH.
    const matches = picomatch(part.replace(/[(){}|"]/g, "\\$&"), { nonegate: true, posix: true });
    paths = paths.flatMap((folder) => {
      const names = attempt(() => fs.readdirSync(folder)) ?? [];
      return names.filter((name) => matches(name)).map((name) => join(folder, name));
    });
  }
  return paths;
}

function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
