// Last words as a Systems Manager parameter holds them: compressed, in at most 4 KB.
import { brotliCompressSync, brotliDecompressSync } from "node:zlib";
import { fitWords } from "./fit-words.ts";

/** A parameter cannot be empty. */
export const NO_WORDS = "-";
export const MAX_LOG_BYTES = 16 * 1024;
const MAX_VALUE_LENGTH = 4096;

export function packWords(text: string): string {
  return fitWords(text, MAX_VALUE_LENGTH, (json) => brotliCompressSync(json).toString("base64"));
}

export function unpackWords(value: string): string | null {
  return value === NO_WORDS ? null : brotliDecompressSync(Buffer.from(value, "base64")).toString();
}
