// Counts every request, and logs those that fail or change something.
import type { Context, MiddlewareHandler } from "hono";
import { toFailure } from "../../protocol/failure.ts";
import type { ApiEnv } from "../http/dispatch.ts";
import type { Route } from "../http/route.ts";
import { logAt } from "./log.ts";
import { latency, requests } from "./metrics.ts";

const WINDOW_MS = 10_000;
/** A client that is refused over and over must not push all else out of the log. */
const FAILURES_LOGGED_PER_WINDOW = 50;

export function observeRequests(routes: Route[]): MiddlewareHandler<ApiEnv> {
  const byPattern = new Map(routes.map((route) => [`${route.method} /api${route.path}`, route]));
  const mayLogFailure = failureAllowance();

  return async (c, next) => {
    const startedAt = performance.now();
    await next();
    const ms = performance.now() - startedAt;
    const [route] = c.req.matchedRoutes.flatMap(
      ({ method, path }) => byPattern.get(`${method} ${path}`) ?? [],
    );
    const { outgoing } = c.env;
    const status = outgoing.headersSent ? outgoing.statusCode : c.res.status;
    const id = route?.id ?? "other";
    requests.add({ route: id, code: String(status) });
    if (typeof route?.reply === "object" && "json" in route.reply) latency.observe({ route: id }, ms / 1000);

    const isChange = route?.method === "POST" && !route.isQuiet;
    if (status >= 400 ? mayLogFailure() : isChange) logRequest(c, route, status, ms);
  };
}

/** Only what cannot hold a secret: no query, no body, no failure's text, and no path that is not a route's. */
function logRequest(c: Context<ApiEnv>, route: Route | undefined, status: number, ms: number): void {
  const refusal = c.error && toFailure(c.error);
  const level = status >= 500 ? "error" : status >= 400 ? "warn" : "info";
  logAt(level, `${c.req.method} ${route ? c.req.path.slice(0, 200) : "(no route)"}`, {
    route: route?.id,
    status,
    user: c.var.visit?.caller?.user.name,
    duration_ms: Math.round(ms),
    failure: refusal?.class,
    code: refusal?.code,
  });
}

function failureAllowance(): () => boolean {
  let seen = 0;
  function endWindow(): void {
    const count = seen - FAILURES_LOGGED_PER_WINDOW;
    if (count > 0) logAt("warn", "More requests failed than were logged.", { count });
    seen = 0;
  }
  return () => {
    if (seen++ === 0) setTimeout(endWindow, WINDOW_MS).unref();
    return seen <= FAILURES_LOGGED_PER_WINDOW;
  };
}
