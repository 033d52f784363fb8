import { Hono } from "hono";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import * as z from "zod";
import { BUILD, isNewer } from "../base/build.ts";
import { BUILD_HEADER, SSH_AGENT_HEADER } from "../protocol/api.ts";
import { IN_FOREGROUND } from "../protocol/deployment.ts";
import {
  ASK_ADMIN_FOR_LOG,
  type Failure,
  type FailureClass,
  failure,
  toFailure,
} from "../protocol/failure.ts";
import { arrivalOf } from "./access/arrival.ts";
import { auditCalls } from "./access/audit-calls.ts";
import { Gate } from "./access/gate.ts";
import { dashboardFiles } from "./http/dashboard-files.ts";
import { type ApiEnv, dispatch } from "./http/dispatch.ts";
import { greetRemoteClient } from "./http/remote-clients.ts";
import { log } from "./monitoring/log.ts";
import { observeRequests } from "./monitoring/observe.ts";
import type { Parts } from "./parts.ts";
import { ROUTES } from "./routes/index.ts";

const HTTP_STATUSES: Partial<Record<FailureClass, ContentfulStatusCode>> = {
  invalid_request: 400,
  not_found: 404,
  conflict: 409,
  infeasible: 422,
  unsupported: 422,
  internal: 500,
  system: 500,
};

/** The caller's own standing, where the same classes with no such code are a provider's refusal. */
const STATUSES_BY_CODE: Record<string, ContentfulStatusCode> = {
  unauthenticated: 401,
  forbidden: 403,
  budget_spent: 403,
  too_large: 413,
  rate_limited: 429,
};

/** A server that a command started in its place would lack its variables, and what looks after it. */
const MAKES_WAY = !process.argv.includes(IN_FOREGROUND) && !process.env.ALOFT_REPLICA;

const buildSchema = z.object({ version: z.string(), id: z.string(), builtAt: z.number() });

function httpStatusOf(refusal: Failure): ContentfulStatusCode {
  // Whatever else went wrong did so between the server and a provider or a node.
  return STATUSES_BY_CODE[refusal.code ?? ""] ?? HTTP_STATUSES[refusal.class] ?? 502;
}

export function createApp(parts: Parts, shutDown: (reason: string) => void) {
  const app = new Hono<ApiEnv>();
  app.use(observeRequests(ROUTES));

  app.use(auditCalls(parts));
  const gate = new Gate(parts);
  app.use(async (c, next) => {
    gate.admit(c);
    if (c.var.visit.caller.isRemote) {
      greetRemoteClient(c.env, c.var.visit);
      return next();
    }
    const client = clientBuild(c.req.header(BUILD_HEADER));
    if (client && isNewer(client, BUILD) && MAKES_WAY) {
      c.header("connection", "close");
      shutDown(`a newer client, ${client.version} (${client.id}), is starting its own`);
      throw failure("conflict", "The server is older than this client, and is making way.", {
        code: "server_outdated",
      });
    }
    const sshAgent = c.req.header(SSH_AGENT_HEADER);
    if (sshAgent) process.env.SSH_AUTH_SOCK = decodeURIComponent(sshAgent);
    await next();
  });

  for (const route of ROUTES) app.on(route.method, `/api${route.path}`, (c) => dispatch(route, c));
  app.route("/", dashboardFiles());

  app.notFound((c) => {
    const unknown: Failure = {
      class: "not_found",
      message: `The server has no route ${c.req.method} ${c.req.path}.`,
      code: "no_route",
      next: "Its routes are in /api/openapi.json. If Aloft's own command asked for this, upgrade the server.",
    };
    return c.json({ error: unknown }, 404);
  });
  app.onError((error, c) => {
    const refusal = toFailure(error);
    if (refusal.class === "internal") log(`${c.req.method} ${c.req.path}:`, error);
    if (refusal.code === "unauthenticated") c.header("www-authenticate", "Bearer");
    const told = arrivalOf(c.env.incoming).isRemote ? withoutInternals(refusal) : refusal;
    return c.json({ error: told }, httpStatusOf(refusal));
  });
  return app;
}

/** The text of an error that nobody foresaw may quote anything, such as a credential. */
export function withoutInternals(refusal: Failure): Failure {
  if (refusal.class !== "internal") return refusal;
  return { class: "internal", message: refusal.message, next: ASK_ADMIN_FOR_LOG };
}

function clientBuild(header: string | undefined) {
  try {
    return header ? buildSchema.parse(JSON.parse(header)) : undefined;
  } catch {
    throw failure("invalid_request", `The ${BUILD_HEADER} header is malformed.`);
  }
}
