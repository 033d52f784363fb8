import { setTimeout } from "node:timers/promises";
import type { RequestInfo, RequestUpdate } from "../protocol/api.ts";
import type { Failure } from "../protocol/failure.ts";
import type { Connection } from "./connection.ts";
import { jsonLines } from "./json-lines.ts";
import { isDropped } from "./link.ts";

/** Keeps a hop that ends every stream at once from being asked without rest. */
export const RESUME_PAUSE_MS = 100;

export type RequestNews = Exclude<RequestUpdate, { type: "end" }>;

export function failureOf(request: RequestInfo): Failure | null {
  if (request.status !== "FAILED" && request.status !== "CANCELLED") return null;
  return request.failure ?? { class: "cancelled", message: "The request was cancelled." };
}

export async function followRequest(
  connection: Connection,
  path: string,
  onNews: (news: RequestNews) => void,
  { follow = true }: { follow?: boolean },
): Promise<RequestInfo> {
  let after = 0;
  let lastStep: string | undefined;
  for (;;) {
    try {
      const query = { after, follow };
      const response = await connection.stream({ method: "GET", path, query, waits: follow });
      for await (const update of jsonLines<RequestUpdate>(response)) {
        if (update.type === "end") return update.request;
        // The word that a request waits for an earlier one comes again with each new stream.
        const isRepeat =
          "id" in update && update.id === after && update.type === "step" && update.message === lastStep;
        if ("id" in update) after = update.id;
        if (update.type === "step") lastStep = update.message;
        if (!isRepeat) onNews(update);
      }
    } catch (error) {
      connection.signal?.throwIfAborted();
      if (!isDropped(error)) throw error;
    }
    if (connection.isRemote) await setTimeout(RESUME_PAUSE_MS);
  }
}
