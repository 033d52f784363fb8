import type { Readable } from "node:stream";

/** Reads a reply that has one JSON object a line. A last line that was cut short is dropped. */
export async function* jsonLines<Line>(response: Readable): AsyncGenerator<Line> {
  let rest = "";
  for await (const chunk of response.setEncoding("utf8")) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line) as Line;
  }
}
