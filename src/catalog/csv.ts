// Reads CSV by header, as hosted and as spreadsheets save it. A cell becomes a string only when it is asked
// for, which is what lets the first plan read 10 MB of prices in a fraction of a second.
import { isAscii } from "node:buffer";
import { errorMessage } from "../base/errors.ts";
import { decodeText } from "../task/text.ts";

/** What is wrong with a file, as a sentence. The caller knows which file it is. */
export class CsvError extends Error {}

const QUOTE = 34;
const NEWLINE = 10;
const RETURN = 13;
const POINT = 46;
const ZERO = 48;
const CAPITAL_A = 65;
const SMALL_Z = 122;
/** A whole number of up to 15 digits is exact, and so is its quotient by one of these. */
const POWERS_OF_TEN = Array.from({ length: 15 }, (_, exponent) => Number(`1e${exponent}`));
const SEPARATORS = [",", ";", "\t"];
const NUMBER = /^(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?$/i;

export class CsvReader {
  readonly #text: string;
  readonly #separator: number;
  readonly #header: string[];
  /** Where each cell of the current row starts, and one past where the last one ends. */
  #bounds: number[] = [];
  #cells = 0;
  #previousBounds: number[] = [];
  #previousCells = 0;
  #position = 0;
  #decimalMark: string | undefined;

  constructor(bytes: Buffer) {
    const text = decode(bytes);
    this.#text = text.includes("\n") ? text : text.replaceAll("\r", "\n");
    // Excel's hint, such as `sep=;`, is a line of its own.
    this.#position = /^"?sep=.*\r?\n/i.exec(this.#text)?.[0].length ?? 0;
    const firstLine = /\w.*/.exec(this.#text.slice(this.#position, 65_536))?.[0] ?? "";
    this.#separator = (SEPARATORS.find((mark) => firstLine.includes(mark)) ?? ",").charCodeAt(0);
    if (!this.#nextFilledRow()) throw new CsvError("It is empty.");
    this.#header = Array.from({ length: this.#cells }, (_, column) => this.text(column));
  }

  /** The column's position, or -1, at which every cell is empty. */
  optionalColumn(name: string): number {
    const isNamed = (heading: string) => heading.toLowerCase() === name.toLowerCase();
    if (this.#header.filter(isNamed).length > 1) throw new CsvError(`It has two columns named ${name}.`);
    return this.#header.findIndex(isNamed);
  }

  column(name: string): number {
    const column = this.optionalColumn(name);
    if (column < 0) throw new CsvError(`Its first line names no ${name} column.`);
    return column;
  }

  /** Moves to the next row that is not blank. */
  next(): boolean {
    const spare = this.#previousBounds;
    this.#previousBounds = this.#bounds;
    this.#previousCells = this.#cells;
    this.#bounds = spare;
    if (!this.#nextFilledRow()) return false;
    const expected = this.#header.length;
    for (let column = expected; column < this.#cells; column++) {
      if (this.text(column) !== "") throw this.#error(`has ${this.#cells} cells, and the header ${expected}`);
    }
    if (this.#cells < expected && this.#position > this.#text.length) throw this.#error("is cut off");
    return true;
  }

  text(column: number): string {
    if (column < 0 || column >= this.#cells) return "";
    const cell = this.#text.slice(this.#bounds[column], (this.#bounds[column + 1] ?? 0) - 1).trim();
    return cell.charCodeAt(0) === QUOTE ? cell.slice(1, -1).replaceAll('""', '"').trim() : cell;
  }

  /** The text as a string of its own. A slice would keep the whole file in memory. */
  keptText(column: number): string {
    return Buffer.from(this.text(column)).toString();
  }

  /** Whether the cell is written exactly so. */
  holds(column: number, expected: string): boolean {
    if (column < 0 || column >= this.#cells) return expected === "";
    const start = this.#bounds[column] ?? 0;
    const length = (this.#bounds[column + 1] ?? 0) - start - 1;
    return length === expected.length && this.#text.startsWith(expected, start);
  }

  /** Whether the cell is written exactly as in the row before. */
  repeats(column: number): boolean {
    if (column >= this.#cells || column >= this.#previousCells) return false;
    const text = this.#text;
    const start = this.#bounds[column] ?? 0;
    const previous = this.#previousBounds[column] ?? 0;
    const length = (this.#bounds[column + 1] ?? 0) - start - 1;
    if (length !== (this.#previousBounds[column + 1] ?? 0) - previous - 1) return false;
    for (let offset = 0; offset < length; offset++) {
      if (text.charCodeAt(start + offset) !== text.charCodeAt(previous + offset)) return false;
    }
    return true;
  }

  /** NaN for an empty cell. Digits with one point, which is nearly every cell, are read in place. */
  number(column: number): number {
    if (column < 0 || column >= this.#cells) return Number.NaN;
    const start = this.#bounds[column] ?? 0;
    const end = (this.#bounds[column + 1] ?? 0) - 1;
    if (start === end) return Number.NaN;
    if (end - start > POWERS_OF_TEN.length) return this.#parseNumber(column);
    let digits = 0;
    let point = -1;
    for (let at = start; at < end; at++) {
      const code = this.#text.charCodeAt(at);
      if (code >= ZERO && code <= ZERO + 9) digits = digits * 10 + code - ZERO;
      else if (code === POINT && point < 0 && at > start && this.#decimalMark === ".") point = at;
      else return this.#parseNumber(column);
    }
    return point < 0 ? digits : digits / (POWERS_OF_TEN[end - point - 1] ?? 1);
  }

  #parseNumber(column: number): number {
    const cell = this.text(column);
    const heading = this.#header[column];
    if (!NUMBER.test(cell)) {
      if (cell === "" || cell.toLowerCase() === "nan") return Number.NaN;
      throw this.#error(`has "${cell.slice(0, 40)}" for ${heading}, which is not a plain number`);
    }
    const mark = cell.includes(".") ? "." : cell.includes(",") ? "," : undefined;
    this.#decimalMark ??= mark;
    // With both in one file, 1,152 could be a thousand times what it seems.
    if (mark && mark !== this.#decimalMark) {
      throw this.#error(`has ${cell} for ${heading}, but earlier decimals follow a "${this.#decimalMark}"`);
    }
    const number = Number(mark === "," ? cell.replace(",", ".") : cell);
    if (number === Infinity)
      throw this.#error(`has "${cell.slice(0, 40)}" for ${heading}, which is too large`);
    return number;
  }

  #nextFilledRow(): boolean {
    while (this.#position < this.#text.length) {
      const first = this.#text.charCodeAt(this.#position);
      this.#splitRow();
      if (first >= CAPITAL_A && first <= SMALL_Z) return true;
      for (let column = 0; column < this.#cells; column++) if (this.text(column) !== "") return true;
    }
    return false;
  }

  #splitRow(): void {
    const text = this.#text;
    const separator = this.#separator;
    const bounds = this.#bounds;
    let cells = 0;
    let at = this.#position;
    bounds[0] = at;
    for (; at < text.length; at++) {
      const code = text.charCodeAt(at);
      if (code === NEWLINE) break;
      if (code === separator) bounds[++cells] = at + 1;
      else if (code === QUOTE && text.slice(bounds[cells], at).trim() === "") at = this.#closingQuote(at);
    }
    bounds[++cells] = at + 1;
    this.#cells = cells;
    this.#position = at + 1;
  }

  #closingQuote(opening: number): number {
    const text = this.#text;
    let at = text.indexOf('"', opening + 1);
    while (at >= 0 && text.charCodeAt(at + 1) === QUOTE) at = text.indexOf('"', at + 2);
    let after = at + 1;
    while (text[after] === " " || text.charCodeAt(after) === RETURN) after++;
    const endsCell = after >= text.length || [NEWLINE, this.#separator].includes(text.charCodeAt(after));
    if (at < 0 || !endsCell) throw this.#error("has a quote that is not closed at the end of its cell");
    return at;
  }

  #error(problem: string): CsvError {
    return new CsvError(`Line ${this.#text.slice(0, this.#bounds[0]).split("\n").length} ${problem}.`);
  }
}

function decode(bytes: Buffer): string {
  const start = bytes.toString("hex", 0, 4);
  if (start === "504b0304" || start === "d0cf11e0") throw new CsvError("It is a workbook. Save it as CSV.");
  if (isAscii(bytes) && !bytes.includes(0)) return bytes.toString("latin1"); // Several times faster.
  try {
    return decodeText("It", bytes);
  } catch (error) {
    throw new CsvError(`${errorMessage(error)} Save it as CSV in UTF-8.`);
  }
}
