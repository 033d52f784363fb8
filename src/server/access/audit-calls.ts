// Which calls go in the audit log, and what is said of each: never a query, a task, a setting or a failure's text.
import type { Context, MiddlewareHandler } from "hono";
import { toFailure } from "../../protocol/failure.ts";
import type { AuditRecord } from "../../state/account-store.ts";
import type { ApiEnv } from "../http/dispatch.ts";
import { TUNNEL_OPENED } from "../http/tunnels.ts";
import type { Parts } from "../parts.ts";
import { arrivalOf } from "./arrival.ts";

const REFUSALS = [401, 403, 413, 429];
const MAX_TEXT_LENGTH = 200;
const TOKEN = /aloft_[\w-]{20,}/g;

/** The keys of bodies and replies that say what was acted on, or how. */
const SUBJECT_KEYS = [
  ...["name", "id", "ids", "job_id", "job_ids", "request_id", "replica_id", "all"],
  ...["user", "role", "monthly_budget", "purge", "force", "delete", "dry_run"],
];

export function auditCalls({ audit }: Parts): MiddlewareHandler<ApiEnv> {
  return async (c, next) => {
    let isRecorded = false;
    // At once, since a tunnel may last for days.
    c.env.outgoing.once(TUNNEL_OPENED, () => {
      isRecorded = true;
      void audit.add(recordOf(c, 101));
    });
    let begun: number | undefined;
    // Before anything changes, so that a crash cannot leave a change with no entry.
    c.set("beforeHandling", async () => {
      if (isChange(c)) begun = await audit.add({ ...recordOf(c, 0), outcome: "unknown" });
    });
    await next();
    if (isRecorded) return;
    const { outgoing } = c.env;
    const status = outgoing.headersSent ? outgoing.statusCode : c.res.status;
    if (c.error && REFUSALS.includes(status)) audit.addRefusal(recordOf(c, status), begun);
    else if (isChange(c) || c.var.route?.reply === "tunnel") await audit.add(recordOf(c, status), begun);
  };
}

function isChange({ var: { route } }: Context<ApiEnv>): boolean {
  return route?.method === "POST" && !route.isQuiet;
}

function recordOf(c: Context<ApiEnv>, status: number): AuditRecord {
  const caller = c.get("visit")?.caller;
  const refusal = c.error && toFailure(c.error);
  return {
    at: Date.now(),
    user: caller?.user.name || null,
    user_id: caller?.user.id || null,
    token_id: caller?.token?.id ?? null,
    address: arrivalOf(c.env.incoming).address,
    operation: c.var.route?.id ?? null,
    method: c.req.method,
    path: brief(c.req.path),
    subject: { ...subjectIn(c.var.body), ...subjectIn(c.var.result) },
    status,
    outcome: refusal ? (refusal.code ?? refusal.class) : "ok",
    count: 1,
  };
}

function subjectIn(value: unknown): AuditRecord["subject"] {
  if (typeof value !== "object" || value === null) return {};
  const fields = value as Record<string, unknown>;
  const subject = subjectIn(fields.volume ?? fields.service);
  for (const key of SUBJECT_KEYS) {
    const items = [fields[key]].flat();
    const isPlain = items.every((item) => ["string", "number", "boolean"].includes(typeof item));
    if (isPlain && items.length > 0) subject[key] = brief(items.join(","));
  }
  // A request's `name` is only its kind.
  if (subject.name?.startsWith("sky.")) delete subject.name;
  return subject;
}

function brief(text: string): string {
  const safe = text.replace(TOKEN, "[hidden]");
  return safe.length > MAX_TEXT_LENGTH ? `${safe.slice(0, MAX_TEXT_LENGTH)}…` : safe;
}
