import * as z from "zod";
import { failure } from "../../protocol/failure.ts";
import { assertOwns } from "../../state/owners.ts";
import type { RequestRecord } from "../../state/records.ts";
import { listedOwner } from "../access/ownership.ts";
import { query } from "../http/input.ts";
import { streamUpdates } from "../http/request-streams.ts";
import { route } from "../http/route.ts";
import type { Parts } from "../parts.ts";
import { requestView } from "../views/clusters.ts";

const listQuery = z.strictObject({
  ids: query.list,
  cluster: query.text,
  all: query.flag,
  all_users: query.flag,
  limit: query.count,
});
const eventsQuery = z.strictObject({ after: query.count, follow: query.flag });

async function find({ world: { store } }: Parts, idOrPrefix: string): Promise<RequestRecord> {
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
    async handle({ visit, params, query: { after = 0, follow = true }, signal, outgoing }) {
      await streamUpdates(visit, await find(visit, params.id), { after, follow, signal }, outgoing);
    },
  }),
];
