// Turns a program's output into lines of styled text, in bounded memory. Pure.

export const MAX_LINES = 5000;
export const MAX_LINE_LENGTH = 2000;
const MAX_PIECES = 60;
/** An escape sequence that has not ended by then never will. */
const MAX_SEQUENCE_LENGTH = 2048;

// biome-ignore-start lint/suspicious/noControlCharactersInRegex: they are what is being read
const CONTROL =
  /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\x00-\x08\x0a-\x1f\x7f-\x9f]/g;
const UNFINISHED = /\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)$/;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: they are what is being read
const RANK_PREFIX = /^\([^)]{0,200}pid=\d+[^)]{0,100}\) /;

/** In the terminal's order. Black and white become grey and the text's own colour, so that both show in any theme. */
const COLOURS = ["dim", "red", "green", "yellow", "blue", "magenta", "cyan", ""];

export interface Piece {
  text: string;
  /** Class names, from a fixed set. */
  style: string;
}

export interface Line {
  /** Counts from the first line read, and never changes. */
  number: number;
  /** The rank's label. */
  prefix: string;
  pieces: Piece[];
}

export class Terminal {
  #lines: Line[] = [];
  #open: Line = { number: 0, prefix: "", pieces: [] };
  #length = 0;
  /** The next text replaces the line, as a progress bar's does. */
  #isAtStart = false;
  #unfinished = "";
  #colour = "";
  #weight = "";
  readonly #decoder = new TextDecoder();

  /** The latest. A line that changes is a new object. */
  lines(): Line[] {
    const open = this.#open.pieces.length > 0 ? [{ ...this.#open, pieces: [...this.#open.pieces] }] : [];
    return [...this.#lines, ...open].slice(-MAX_LINES);
  }

  write(bytes: Uint8Array): void {
    const whole = this.#unfinished + this.#decoder.decode(bytes, { stream: true });
    this.#unfinished = UNFINISHED.exec(whole.slice(-MAX_SEQUENCE_LENGTH))?.[0] ?? "";
    const text = whole.slice(0, whole.length - this.#unfinished.length);
    let at = 0;
    for (const { 0: control, 1: parameters = "", 2: command, index } of text.matchAll(CONTROL)) {
      this.#print(text.slice(at, index));
      at = index + control.length;
      if (control === "\n") this.#endLine();
      else if (control === "\r" || command === "G") this.#isAtStart = true;
      else if (control === "\b") this.#backspace();
      else if (command === "K" && (parameters === "2" || this.#isAtStart)) this.#clear();
      else if (command === "m") this.#restyle(parameters.split(/[;:]/).map(Number));
    }
    this.#print(text.slice(at));
  }

  #print(whole: string): void {
    if (whole === "") return;
    if (this.#isAtStart) this.#clear();
    const line = this.#open;
    const room = MAX_LINE_LENGTH - this.#length;
    this.#length += whole.length;
    if (room < 0) return;

    const text = whole.slice(0, room) + (whole.length > room ? "…" : "");
    const style = `${this.#colour} ${this.#weight}`.trim();
    const last = line.pieces.at(-1);
    if (last && (last.style === style || line.pieces.length >= MAX_PIECES)) {
      line.pieces[line.pieces.length - 1] = { ...last, text: last.text + text };
    } else {
      line.pieces.push({ text, style });
    }
    if (line.prefix === "" && line.pieces.length === 1) this.#setPrefixApart();
  }

  /** It then outlasts a carriage return, so that a progress bar keeps its rank. */
  #setPrefixApart(): void {
    const line = this.#open;
    const { text = "", style = "" } = line.pieces[0] ?? {};
    line.prefix = RANK_PREFIX.exec(text)?.[0] ?? "";
    const rest = text.slice(line.prefix.length);
    line.pieces = rest ? [{ text: rest, style }] : [];
  }

  #backspace(): void {
    if (this.#length > MAX_LINE_LENGTH) return;
    const last = this.#open.pieces.pop();
    if (!last) return;
    this.#length--;
    if (last.text.length > 1) this.#open.pieces.push({ ...last, text: last.text.slice(0, -1) });
  }

  #clear(): void {
    this.#open.pieces = [];
    this.#length = 0;
    this.#isAtStart = false;
  }

  #endLine(): void {
    const { number, prefix, pieces } = this.#open;
    // Copied, since a slice of a string keeps alive the whole chunk that it was cut from.
    this.#lines.push(JSON.parse(JSON.stringify({ number, prefix, pieces })));
    if (this.#lines.length >= 2 * MAX_LINES) this.#lines = this.#lines.slice(-MAX_LINES);
    this.#open = { number: number + 1, prefix: "", pieces: [] };
    this.#clear();
  }

  #restyle(codes: number[]): void {
    for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
      if (code === 0 || code === 39) this.#colour = "";
      if (code === 0 || code === 22) this.#weight = "";
      if (code === 1) this.#weight = "bold";
      if (code === 2) this.#weight = "dim";
      if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) this.#colour = COLOURS[code % 10] ?? "";
      if (code !== 38 && code !== 48) continue;
      const colour = nearestColour(codes.splice(0, codes[0] === 5 ? 2 : 4));
      if (code === 38) this.#colour = colour;
    }
  }
}

/** From `5, N` or `2, R, G, B`. The theme's own colours are used, as they can be read on its background. */
function nearestColour([kind, ...values]: number[]): string {
  const [index = 0] = values;
  if (kind === 5 && index < 16) return COLOURS[index % 8] ?? "";
  if (kind === 5 && index >= 232) return "dim";
  const channels = kind === 5 ? [36, 6, 1].map((place) => Math.floor((index - 16) / place) % 6) : values;
  const brightest = Math.max(...channels);
  const bits = channels.reduce((sum, value, bit) => sum + (value > 0.6 * brightest ? 2 ** bit : 0), 0);
  return COLOURS[bits] ?? "";
}
