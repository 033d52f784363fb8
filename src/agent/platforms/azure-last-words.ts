// A head's last words as tags, which outlast its machine and cost nothing. A tag holds 256 characters.
import { deflateSync, inflateSync } from "node:zlib";
import { fitWords } from "./fit-words.ts";

/** How many of a resource's 50 tags they may take. */
export const LAST_WORDS_TAGS = 20;
const COUNT_TAG = "aloft-words";
const TAG_LENGTH = 256;
const ROOM = (LAST_WORDS_TAGS - 1) * TAG_LENGTH;

/** To be merged with the tags that are there. The count hides any that longer, earlier words left. */
export function lastWordsAsTags(text: string): Record<string, string> {
  const content = fitWords(text, ROOM, (json) => deflateSync(json).toString("base64"));
  if (content.length > ROOM) throw new Error("The verdicts do not fit in a resource's tags.");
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
