import { codedError } from "../base/errors.ts";

export function parse<T>(row: { data: string }): T {
  try {
    return JSON.parse(row.data) as T;
  } catch {
    // The parser's own words may quote a secret.
    throw codedError("DAMAGED_DATABASE", "A record is not valid JSON");
  }
}
