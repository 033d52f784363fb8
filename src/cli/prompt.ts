import { existsSync, read, statSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { errorCode } from "../base/errors.ts";
import { type AloftError, failure } from "../protocol/failure.ts";
import { printable } from "./output/text.ts";
import type { Ui } from "./output/ui.ts";

const NEWLINE = 10;
const USE_YES = "Add --yes to go ahead without being asked.";

/** Returns if the user agrees, and throws if not. */
export async function confirm(
  ui: Ui,
  question: string,
  { byDefault = true, next = USE_YES } = {},
): Promise<void> {
  if (!(await agrees(ui, question, { byDefault, next }))) throw aborted();
}

export async function agrees(ui: Ui, question: string, { byDefault = false, next = USE_YES } = {}) {
  for (;;) {
    const answer = await ask(ui, `${question} ${byDefault ? "[Y/n]" : "[y/N]"}:`, next);
    if (/^y(es)?$/i.test(answer) || (answer === "" && byDefault)) return true;
    if (/^(no?)?$/i.test(answer)) return false;
    ui.say("Answer y or n.");
  }
}

export async function confirmByTyping(ui: Ui, question: string, phrase: string): Promise<void> {
  if ((await ask(ui, `${question} Type "${phrase}" to go ahead:`, USE_YES)) !== phrase) throw aborted();
}

/** `launch -c task.yaml` is most often a slip. */
export async function queryFileLikeName(ui: Ui, name: string, kind: string, { yes }: { yes?: boolean }) {
  if (!/\.(ya?ml|json)$/i.test(name) && !(existsSync(name) && statSync(name).isFile())) return;
  const doubt = `The ${kind} name ${name} looks like a file.`;
  if (yes) ui.warn([doubt]);
  else await confirm(ui, `${doubt} Use it anyway?`, { byDefault: false });
}

function aborted(next?: string): AloftError {
  return failure("cancelled", "Aborted. Nothing was changed.", { code: "aborted", next });
}

/** Reads a line without showing it. Where the input is no terminal, nothing is asked. No answer gives "". */
export async function readSecret(ui: Ui, question: string): Promise<string> {
  const { isatty } = await import("node:tty");
  const answer = isatty(0) ? await readUnseen(ui, question) : await readLine();
  return answer?.trim() ?? "";
}

export async function askSecret(ui: Ui, question: string, nextIfNoInput: string): Promise<string> {
  const answer = await readSecret(ui, question);
  if (!answer) throw aborted(nextIfNoInput);
  return answer;
}

async function readUnseen(ui: Ui, question: string): Promise<string | undefined> {
  const { createInterface } = await import("node:readline");
  // With no output, it edits the line as usual and echoes nothing.
  const editor = createInterface({ input: process.stdin, terminal: true, historySize: 0 });
  const answer = new Promise<string | undefined>((resolve) => {
    editor.once("line", resolve).once("close", () => resolve(undefined));
  });
  await ui.stderr.write(`${question} `);
  const line = await answer;
  editor.close();
  ui.say("");
  return line;
}

export async function ask(ui: Ui, question: string, nextIfNoInput: string): Promise<string> {
  ui.progress.endAll();
  await ui.stderr.write(`${printable(question)} `);
  const answer = await readLine();
  const { isatty } = await import("node:tty");
  if (answer === undefined || !isatty(0)) ui.say("");
  if (answer === undefined) throw aborted(nextIfNoInput);
  return answer.trim();
}

/** Reads a byte at a time, leaving the rest of the input to the script that runs us. */
async function readLine(): Promise<string | undefined> {
  const bytes: number[] = [];
  for (let byte = await readByte(); byte !== NEWLINE; byte = await readByte()) {
    if (byte === undefined) return bytes.length > 0 ? Buffer.from(bytes).toString() : undefined;
    bytes.push(byte);
  }
  return Buffer.from(bytes).toString();
}

async function readByte(): Promise<number | undefined> {
  for (;;) {
    try {
      const { bytesRead, buffer } = await promisify(read)(0, Buffer.alloc(1), 0, 1, null);
      return bytesRead > 0 ? buffer[0] : undefined;
    } catch (error) {
      // An inherited descriptor may be non-blocking. Any other error means that no answer will come.
      if (errorCode(error) !== "EAGAIN") return undefined;
      await setTimeout(20);
    }
  }
}
