// What becomes of a request, sent to its reader as it happens.
import type { ServerResponse } from "node:http";
import type { Progress, RequestUpdate } from "../../protocol/api.ts";
import { isRequestFinished } from "../../protocol/statuses.ts";
import type { RequestRecord } from "../../state/records.ts";
import type { Parts } from "../parts.ts";
import { requestView } from "../views/clusters.ts";
import { changeWaiter } from "./change-waiter.ts";
import { JSON_LINES, writeLine } from "./responses.ts";

const PROGRESS_INTERVAL_MS = 80;

/** Events come from the database, so that a reader can resume at any of them. */
export async function streamUpdates(
  { world, requestUpdates }: Parts,
  { id, clusterName, status }: RequestRecord,
  { after, follow, signal }: { after: number; follow: boolean; signal: AbortSignal },
  outgoing: ServerResponse,
): Promise<void> {
  const { store } = world;
  const send = (update: RequestUpdate) => writeLine(outgoing, update);
  const changes = changeWaiter(signal);
  let progressSentAt = 0;
  const onUpdate = (progress?: Progress) => {
    if (!progress) {
      changes.note();
    } else if (performance.now() - progressSentAt > PROGRESS_INTERVAL_MS && !outgoing.writableNeedDrain) {
      progressSentAt = performance.now();
      send(progress);
    }
  };

  outgoing.writeHead(200, JSON_LINES);
  requestUpdates.on(id, onUpdate);
  try {
    const [ahead] = status === "PENDING" && follow ? await store.unfinishedRequests(clusterName) : [];
    if (ahead && ahead.id !== id && ahead.kind !== "exec") {
      const message = `Waiting for an earlier \`${ahead.kind}\` of ${clusterName}`;
      send({
        id: after,
        time: world.clock.now() / 1000,
        type: "step",
        message,
        request_id: id,
        failure: null,
      });
    }
    while (!signal.aborted) {
      await changes.next();
      // Read before the events, so that none can come between the last of them and the end.
      const request = await store.request(id);
      for (const event of await store.requestEvents(id, after)) {
        send(event);
        after = event.id;
      }
      if (!request) break;
      if (follow && !isRequestFinished(request.status)) continue;
      send({ type: "end", request: requestView(request) });
      break;
    }
  } finally {
    requestUpdates.off(id, onUpdate);
    outgoing.end();
  }
}

/** The uploads of a `jobs launch` that is under way, until the reader leaves. */
export function streamProgress({ requestUpdates }: Parts, id: string, outgoing: ServerResponse): void {
  function onUpdate(progress?: Progress): void {
    if (progress && !outgoing.writableNeedDrain) writeLine(outgoing, progress);
  }
  outgoing.writeHead(200, JSON_LINES).flushHeaders();
  requestUpdates.on(id, onUpdate);
  outgoing.once("close", () => requestUpdates.off(id, onUpdate));
}
