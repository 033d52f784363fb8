// Last words as a Systems Manager parameter holds them: compressed, in at most 4 KB.
import { brotliCompressSync, brotliDecompressSync } from "node:zlib";
import { lastWordsSchema } from "../../protocol/agent.ts";
import { shortenWords } from "./shorten-words.ts";

/** A parameter cannot be empty. */
export const NO_WORDS = "-";
export const MAX_LOG_BYTES = 16 * 1024;
const MAX_VALUE_LENGTH = 4096;

/** Drops the start of each log until the rest fits. */
export function packWords(text: string): string {
  const words = lastWordsSchema.parse(JSON.parse(text));
  for (let kept = MAX_LOG_BYTES; ; kept = Math.floor(kept * 0.75)) {
    shortenWords(words, kept);
    const packed = brotliCompressSync(JSON.stringify(words)).toString("base64");
    if (packed.length <= MAX_VALUE_LENGTH || kept === 0) return packed;
  }
}

export function unpackWords(value: string): string | null {
  return value === NO_WORDS ? null : brotliDecompressSync(Buffer.from(value, "base64")).toString();
}
