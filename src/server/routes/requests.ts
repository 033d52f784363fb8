import type { ServerResponse } from "node:http";
import * as z from "zod";
import { Notifier } from "../../base/async.ts";
import type { Progress, RequestUpdate } from "../../protocol/api.ts";
import { failure } from "../../protocol/failure.ts";
import { isRequestFinished } from "../../protocol/statuses.ts";
import { assertOwns } from "../../state/owners.ts";
import type { RequestRecord } from "../../state/records.ts";
import { query } from "../input.ts";
import { listedOwner } from "../ownership.ts";
import { whenClientLeaves } from "../responses.ts";
import { route } from "../route.ts";
import type { Services } from "../services.ts";
import { requestView } from "../views.ts";

const PROGRESS_INTERVAL_MS = 80;
const listQuery = z.object({
  ids: query.list,
  cluster: query.text,
  all: query.flag,
  all_users: query.flag,
  limit: query.count,
});
const eventsQuery = z.object({ after: query.count, follow: query.flag });

async function find({ world: { store } }: Services, idOrPrefix: string): Promise<RequestRecord> {
  const exact = await store.request(idOrPrefix);
  const [match, other] = exact
    ? [exact]
    : await store.findRequests({ prefixes: [idOrPrefix], unfinished: false, limit: 2 });
  if (other)
    throw failure("invalid_request", `Several requests begin with ${idOrPrefix}.`, {
      next: "Give more of the id.",
    });
  if (match) return match;
  throw failure("not_found", `There is no request ${idOrPrefix}.`, {
    next: "`aloft api status -a` lists those of the last day.",
  });
}

export const requestRoutes = [
  route({
    id: "listRequests",
    method: "GET",
    path: "/requests",
    summary: "List requests to change clusters, newest first",
    access: "viewer",
    query: listQuery,
    reply: { json: "RequestInfo[]" },
    async handle({ visit, query: { ids, cluster, all, all_users: allUsers, limit } }) {
      const unfinished = !all && ids.length === 0;
      const owner = listedOwner(visit.caller, allUsers || ids.length > 0 || cluster !== undefined);
      const found = await visit.world.store.findRequests({
        prefixes: ids,
        cluster,
        owner,
        unfinished,
        limit,
      });
      return found.map(requestView);
    },
  }),
  route({
    id: "cancelRequest",
    method: "POST",
    path: "/requests/:id/cancel",
    summary: "Cancel a request",
    access: "user",
    reply: { json: "RequestInfo" },
    async handle({ visit, params }) {
      const request = await find(visit, params.id);
      assertOwns(visit.caller, `Request ${request.id}`, request.user);
      await visit.clusters.cancel(request);
      return requestView(await find(visit, request.id));
    },
  }),
  route({
    id: "followRequest",
    method: "GET",
    path: "/requests/:id/events",
    summary: "Read or follow a request's events, after any one of them",
    access: "viewer",
    query: eventsQuery,
    reply: { lines: "RequestUpdate" },
    async handle({ visit, params, query: { after = 0, follow = true }, outgoing }) {
      await streamUpdates(visit, await find(visit, params.id), { after, follow }, outgoing);
    },
  }),
];

/** One JSON object a line. Events come from the database, so that a reader can resume at any of them. */
async function streamUpdates(
  { world, requestUpdates }: Services,
  { id, clusterName, status }: RequestRecord,
  { after, follow }: { after: number; follow: boolean },
  outgoing: ServerResponse,
): Promise<void> {
  const { store } = world;
  const signal = whenClientLeaves(outgoing);
  const send = (update: RequestUpdate) => outgoing.write(`${JSON.stringify(update)}\n`);
  const changes = new Notifier();
  let hasChanged = true;
  let progressSentAt = 0;
  const onUpdate = (progress?: Progress) => {
    if (!progress) {
      hasChanged = true;
      changes.notify();
    } else if (performance.now() - progressSentAt > PROGRESS_INTERVAL_MS && !outgoing.writableNeedDrain) {
      progressSentAt = performance.now();
      send(progress);
    }
  };

  outgoing.writeHead(200, { "content-type": "application/x-ndjson" });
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
      if (!hasChanged) await changes.next({ signal });
      hasChanged = false;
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
export function streamProgress({ requestUpdates }: Services, id: string, outgoing: ServerResponse): void {
  function onUpdate(progress?: Progress): void {
    if (progress && !outgoing.writableNeedDrain) outgoing.write(`${JSON.stringify(progress)}\n`);
  }
  outgoing.writeHead(200, { "content-type": "application/x-ndjson" }).flushHeaders();
  requestUpdates.on(id, onUpdate);
  outgoing.once("close", () => requestUpdates.off(id, onUpdate));
}
