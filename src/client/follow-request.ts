import type { RequestUpdate } from "../protocol/api.ts";
import type { Connection } from "./connection.ts";
import { isDropped } from "./link.ts";

export async function* followRequest(
  connection: Connection,
  path: string,
  { follow = true, signal }: { follow?: boolean; signal?: AbortSignal },
): AsyncGenerator<RequestUpdate> {
  let after = 0;
  for (;;) {
    const response = await connection.stream({ method: "GET", path, query: { after, follow }, signal });
    try {
      for await (const line of linesOf(response.setEncoding("utf8"))) {
        const update = JSON.parse(line) as RequestUpdate;
        if ("id" in update) after = update.id;
        yield update;
        if (update.type === "end") return;
      }
    } catch (error) {
      signal?.throwIfAborted();
      if (!isDropped(error)) throw error;
    }
  }
}

export async function* linesOf(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let rest = "";
  for await (const chunk of chunks) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop() ?? "";
    yield* lines;
  }
}
