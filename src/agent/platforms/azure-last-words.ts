// A head's last words as tags, which outlast its machine and cost nothing. A tag holds 256 characters.
import { deflateSync, inflateSync } from "node:zlib";
import { lastWordsSchema } from "../../protocol/agent.ts";
import { shortenWords } from "./shorten-words.ts";

/** How many of a resource's 50 tags they may take. */
export const LAST_WORDS_TAGS = 20;
const COUNT_TAG = "aloft-words";
const TAG_LENGTH = 256;
const ROOM = (LAST_WORDS_TAGS - 1) * TAG_LENGTH;

const packed = (text: string) => deflateSync(text).toString("base64");

/** To be merged with the tags that are there. The count hides any that longer, earlier words left. */
export function lastWordsAsTags(text: string): Record<string, string> {
  const content = packedToFit(text);
  const count = Math.ceil(content.length / TAG_LENGTH);
  const tags: Record<string, string> = { [COUNT_TAG]: `${count}` };
  for (let part = 0; part < count; part++)
    tags[`${COUNT_TAG}-${part}`] = content.slice(part * TAG_LENGTH, (part + 1) * TAG_LENGTH);
  return tags;
}

/** Null if none were left. Words that someone has damaged come back empty, since they were left all the same. */
export function lastWordsIn(tags: Record<string, string>): string | null {
  if (tags[COUNT_TAG] === undefined) return null;
  const length = Math.min(Number(tags[COUNT_TAG]), LAST_WORDS_TAGS);
  const parts = Array.from({ length }, (_, part) => tags[`${COUNT_TAG}-${part}`]);
  try {
    return inflateSync(Buffer.from(parts.join(""), "base64")).toString();
  } catch {
    return "";
  }
}

function packedToFit(text: string): string {
  let content = packed(text);
  const words = lastWordsSchema.parse(JSON.parse(text));
  for (let kept = ROOM; content.length > ROOM; kept = Math.floor(kept / 2)) {
    if (kept === 0) throw new Error("The verdicts do not fit in a resource's tags.");
    shortenWords(words, kept);
    content = packed(JSON.stringify(words));
  }
  return content;
}
