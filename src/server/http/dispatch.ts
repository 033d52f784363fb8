// From a request to its route's handler: who may call it, then what they sent.
import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { Context } from "hono";
import { isAtLeast } from "../../protocol/roles.ts";
import { assertRoomOnDisk } from "../disk-room.ts";
import { assertWithinBudget } from "../spend/budgets.ts";
import { type Caller, forbidden, NOBODY, unauthenticated, type Visit } from "../visit.ts";
import { checked, NO_QUERY } from "./input.ts";
import { bodyLimitOf, readJson } from "./request-body.ts";
import { whenClientLeaves } from "./responses.ts";
import type { Route } from "./route.ts";

export interface ApiEnv {
  Bindings: HttpBindings;
  /** Each is set once the call has got that far. */
  Variables: {
    visit: Visit;
    route?: Route;
    body?: unknown;
    result?: unknown;
    beforeHandling?(): Promise<void>;
  };
}

export async function dispatch(route: Route, c: Context<ApiEnv>): Promise<Response> {
  const { visit } = c.var;
  const { incoming, outgoing } = c.env;
  c.set("route", route);
  assertAccess(route, visit.caller);
  const signal = whenClientLeaves(outgoing);
  // Probes and caches add parameters of their own to what is public.
  const query = route.access === "public" ? undefined : checked(route.query ?? NO_QUERY, c.req.queries());
  const body = route.body && checked(route.body, await readJson(incoming, bodyLimitOf(route, visit)));
  c.set("body", body);
  if (route.spends) {
    const ask = { ...(body as object), ...c.req.param() };
    await assertRoomOnDisk(visit, route.spends, ask);
    await assertWithinBudget(visit, route.spends, ask);
  }
  await c.var.beforeHandling?.();
  const result = await route.handle({
    visit,
    params: c.req.param(),
    body,
    query,
    signal,
    incoming,
    outgoing,
  });
  c.set("result", result);
  const { reply } = route;
  if (typeof reply === "string" || !("json" in reply)) return RESPONSE_ALREADY_SENT;
  return c.json(result, reply.status ?? (outgoing.statusCode as 200 | 503));
}

function assertAccess({ access }: Route, caller: Caller): void {
  if (access === "public") return;
  if (caller === NOBODY) throw unauthenticated("This server needs a token.");
  if (access === "socket") {
    if (caller.isRemote) throw forbidden("This can be done only on the server's own machine.");
  } else if (!isAtLeast(caller.role, access)) {
    throw forbidden(`This needs the role ${access}, and yours is ${caller.role}.`, "Ask an admin.");
  }
}
