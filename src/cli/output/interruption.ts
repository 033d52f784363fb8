import { EXIT } from "../exit-codes.ts";
import type { Ui } from "./ui.ts";

const LAST_WORDS_TIMEOUT_MS = 500;

type Hints = Record<string, string>;

/**
 * Ctrl-C ends a command at once, and says what goes on. The words hold until they are replaced, so that no moment
 * between two steps is without any.
 */
export class Interruption {
  readonly #ui: Ui;
  #words: { message: string; hints: Hints } | undefined;
  #hasHappened = false;

  constructor(ui: Ui) {
    this.#ui = ui;
  }

  says(message: string, hints: Hints = {}): void {
    if (!this.#words) process.once("SIGINT", () => this.#leave());
    this.#words = { message, hints };
  }

  /** Call it once the user's files are read: from then on Ctrl-C cannot end a read that blocks, as a pipe's may. */
  changesNothing(): void {
    this.says("Interrupted. Nothing was changed.");
  }

  /** Between sending something and hearing that the server has it, nobody can say whether it goes on. */
  async submitting<T>(what: string, command: string, send: () => Promise<T>): Promise<T> {
    await this.unlessLeaving();
    const message = `Interrupted. If the server already had ${what}, it goes ahead.`;
    this.says(message, { "See whether it does": command });
    return send();
  }

  /** Never resolves after Ctrl-C, so that nothing belies the last words while they are being written. */
  unlessLeaving(): Promise<void> {
    return this.#hasHappened ? new Promise(() => {}) : Promise.resolve();
  }

  #leave(): void {
    this.#hasHappened = true;
    const { message = "", hints = {} } = this.#words ?? {};
    const [next] = Object.values(hints);
    this.#ui.progress.endAll();
    this.#ui.say("", message);
    this.#ui.hint(hints);
    this.#ui.report({ error: { class: "cancelled", code: next ? "detached" : "aborted", message, next } });
    setTimeout(dieOfInterrupt, LAST_WORDS_TIMEOUT_MS);
    void this.#ui.flush().then(dieOfInterrupt);
  }
}

/** After a mere exit, a shell would go on with its script, whose next line may be `aloft down`. */
function dieOfInterrupt(): void {
  process.kill(process.pid, "SIGINT");
  // A container's first process is immune to that.
  process.exit(EXIT.interrupted);
}
