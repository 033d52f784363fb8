import type { Failure } from "../../protocol/failure.ts";
import { Channel, type Stream } from "./channel.ts";
import { Interruption } from "./interruption.ts";
import { Progress } from "./progress.ts";
import { cyan, dim, type Line, linesOf, type Piece, red, unicodeEscape, yellow } from "./text.ts";

/** Everything that the CLI prints. Results go to stdout, and the rest to stderr. */
export class Ui {
  readonly stdout: Channel;
  readonly stderr: Channel;
  readonly progress: Progress;
  readonly interruption = new Interruption(this);
  /** Whether stdout is kept for one JSON value. */
  wantsJson = false;
  readonly #warnings = new Set<string>();
  #hasPrintedJson = false;

  constructor(stdout: Stream, stderr: Stream, env: NodeJS.ProcessEnv) {
    this.stdout = new Channel(stdout, env);
    this.stderr = new Channel(stderr, env);
    this.progress = new Progress(this.stderr);
  }

  /** Where results and logs go as text. */
  get results(): Channel {
    return this.wantsJson ? this.stderr : this.stdout;
  }

  print(...lines: Line[]): void {
    this.progress.erase();
    this.results.writeLines(lines);
  }

  /** Prints `value` as JSON, or else the lines that say the same. */
  report(value: unknown, lines: () => Line[] = () => []): void {
    this.progress.erase();
    if (this.wantsJson) this.printJson(value);
    else this.stdout.writeLines(lines());
  }

  /** Stdout holds one value, so a failure or a Ctrl-C after the result is told on stderr alone. */
  printJson(value: unknown): void {
    if (this.#hasPrintedJson) return;
    this.#hasPrintedJson = true;
    const text = JSON.stringify(value, null, 2).replace(/[\x7f-\x9f]/g, unicodeEscape);
    void this.stdout.write(`${text}\n`);
  }

  say(...lines: Line[]): void {
    this.progress.erase();
    this.stderr.writeLines(lines);
  }

  /** Commands to run next, each after what it is for. */
  hint(hints: Record<string, string>): void {
    const width = Math.max(...Object.keys(hints).map((purpose) => purpose.length)) + 2;
    this.say(...Object.entries(hints).map(([purpose, text]) => [dim(`  ${purpose.padEnd(width)}`), text]));
  }

  /** Each distinct warning is shown once. */
  warn(warnings: string[]): void {
    for (const warning of warnings) {
      if (!this.#warnings.has(warning)) this.say(...labelled(yellow("Warning: "), warning));
      this.#warnings.add(warning);
    }
  }

  showFailure(failure: Failure, label = "Error"): void {
    this.say(...failureLines(failure, label));
  }

  /** The failure that ends the command. */
  fail(failure: Failure): void {
    this.progress.endAll();
    this.showFailure(failure);
    this.report({ error: failure });
  }

  trace(error: unknown): void {
    const seen = new Set<Error>();
    for (let cause = error; cause instanceof Error && !seen.has(cause); cause = cause.cause) {
      seen.add(cause);
      this.say(...linesOf(cause.stack ?? cause.message).map(dim));
    }
  }

  /** Gives the error that lost some of stdout, if any did. */
  async flush(): Promise<Error | undefined> {
    this.progress.endAll();
    await this.stderr.flush();
    return this.stdout.flush();
  }
}

export function failureLines({ message, detail, next }: Failure, label: string): Line[] {
  return [
    ...labelled(red(`${label}: `), message),
    ...(detail ? linesOf(detail).map((line) => `  ${line}`) : []),
    ...(next ? labelled(cyan("Next: "), next) : []),
  ];
}

function labelled(label: Piece, text: string): Line[] {
  return linesOf(text).map((line, index) => (index === 0 ? [label, line] : `  ${line}`));
}
