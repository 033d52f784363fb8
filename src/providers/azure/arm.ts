// Azure Resource Manager's conventions: logins, throttling, pages and asynchronous operations.
import * as z from "zod";
import { systemClock } from "../../base/clock.ts";
import { errorCode, errorMessage } from "../../base/errors.ts";
import { AloftError, failure, isFailure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import { resendIfDropped, wasNeverSent } from "../vm/requests.ts";
import { apiVersionOf } from "./api-versions.ts";
import { ABSENT } from "./error-rules.ts";
import { azureError, hasCode } from "./errors.ts";
import { endpoint, exchange, type Reply } from "./http.ts";
import { currentSubscription } from "./subscription.ts";
import { Tokens } from "./tokens.ts";

const MAX_BUSY_TRIES = 4;
/** A longer wait is reported instead of sat out. */
const MAX_HOLD_MS = 60_000;
const FIRST_POLL_MS = 100;
const MAX_POLL_MS = 5000;
const OPERATION_DEADLINE_MS = 45 * 60_000;
const MAX_FAILED_POLLS = 10;
const PATIENCE_MS = 120_000;

const operationSchema = z.object({ status: z.string() });
type Query = Record<string, string>;

/** What outlasts a call. */
export class Session {
  readonly tokens = new Tokens();
  /** Until when Azure has asked not to be called, by subscription and method, as it counts those apart. */
  readonly holds = new Map<string, number>();
}

/** For one call to the provider. It keeps to the subscription that was in use when the call began. */
export class Arm {
  readonly subscription = currentSubscription();
  readonly root = `/subscriptions/${this.subscription.id}`;
  readonly #session: Session;
  readonly #signal: AbortSignal | undefined;

  constructor(session: Session, signal?: AbortSignal) {
    this.#session = session;
    this.#signal = signal;
  }

  async read<T>(path: string, schema: z.ZodType<T>, query?: Query): Promise<T> {
    return understood(schema, await this.#send("GET", urlOf(path, query)));
  }

  /** Undefined only if Azure says that it does not exist. */
  async find<T>(path: string, schema: z.ZodType<T>, query?: Query): Promise<T | undefined> {
    try {
      return await this.read(path, schema, query);
    } catch (error) {
      if (hasCode(error, ...ABSENT)) return undefined;
      throw error;
    }
  }

  async list<T>(path: string, schema: z.ZodType<T>, query?: Query): Promise<T[]> {
    const pageSchema = z.object({ value: z.array(schema), nextLink: z.string().nullish() });
    const items: T[] = [];
    for (let url = urlOf(path, query); ; ) {
      const { value, nextLink } = understood(pageSchema, await this.#send("GET", url));
      items.push(...value);
      if (!nextLink) return items;
      url = followable(nextLink);
    }
  }

  /** Resolves once Azure has accepted the change. */
  begin(method: string, path: string, body?: unknown): Promise<Reply> {
    return this.#send(method, urlOf(path), body);
  }

  /** Resolves once Azure has carried the change out. */
  async change(method: string, path: string, body?: unknown): Promise<void> {
    const accepted = await this.begin(method, path, body);
    const { "azure-asyncoperation": operation, location } = accepted.headers;
    const link = operation ?? (accepted.status === 202 ? location : undefined);
    if (typeof link !== "string") return;

    let failedPolls = 0;
    let last = accepted;
    await this.until(
      path,
      async () => {
        try {
          last = await this.#send("GET", followable(link));
        } catch (error) {
          // Losing sight of an operation says nothing of its outcome.
          if (!isFailure(error, "transient", "eventual_consistency")) throw error;
          if (!operation && hasCode(error, ...ABSENT) && method === "DELETE") return true;
          if (++failedPolls < MAX_FAILED_POLLS) return false;
          throw new AloftError({ ...error.failure, class: "unknown_outcome" });
        }
        failedPolls = 0;
        return operation ? hasSucceeded(last) : last.status !== 202;
      },
      () => retryAfterMs(last),
    );
  }

  async remove(path: string): Promise<void> {
    try {
      await this.change("DELETE", path);
    } catch (error) {
      if (!hasCode(error, ...ABSENT)) throw error;
    }
  }

  /** Asks again and again, as often as Azure wishes. */
  async until(
    path: string,
    isDone: () => Promise<boolean>,
    wishedMs?: () => number | undefined,
  ): Promise<void> {
    const deadline = Date.now() + OPERATION_DEADLINE_MS;
    for (let tries = 0; Date.now() < deadline; tries++) {
      await this.pause(wishedMs?.() ?? backoffMs(tries));
      if (await isDone()) return;
    }
    const minutes = OPERATION_DEADLINE_MS / 60_000;
    throw failure("unknown_outcome", `Azure has not finished a change after ${minutes} minutes.`, {
      detail: path,
    });
  }

  /**
   * For the steps that follow a long operation. The server counts its patience from the call's first fault, so by
   * then a second one would cost the machines that were waited for, or end a failover.
   */
  async patiently<T>(work: () => Promise<T>): Promise<T> {
    const deadline = Date.now() + PATIENCE_MS;
    for (let tries = 0; ; tries++) {
      try {
        return await work();
      } catch (error) {
        const isPassing = isFailure(error, "transient", "unknown_outcome");
        if (!isPassing || Date.now() > deadline) throw error;
      }
      await this.pause(backoffMs(tries));
    }
  }

  pause(durationMs: number): Promise<void> {
    return systemClock.sleep(durationMs, this.#signal);
  }

  async #send(method: string, url: URL, body?: unknown): Promise<Reply> {
    const { tokens, holds } = this.#session;
    const holdKey = `${this.subscription.id} ${method}`;
    let hasReloaded = false;
    for (let tries = 1; ; tries++) {
      await this.#sitOut((holds.get(holdKey) ?? 0) - Date.now());
      const token = await tokens.get(this.subscription);
      const send = () => exchange({ method, url, token, body }, this.#signal);
      const reply = await (startsBill(method, url) ? send() : resendIfDropped(send)).catch(
        (error: unknown) => {
          this.#signal?.throwIfAborted();
          throw noAnswer(error, method);
        },
      );
      if (reply.status >= 200 && reply.status < 300) return reply;

      const error = azureError(reply.status, reply.body, method !== "GET");
      const { class: kind } = error.failure;
      // A token can predate a login or a grant.
      if (kind === "auth" || kind === "permission") tokens.discard(token);
      if (kind === "auth" && !hasReloaded) {
        hasReloaded = true;
        continue;
      }
      const waitMs = retryAfterMs(reply);
      if (waitMs === undefined || kind !== "transient") throw error;
      if (reply.status === 429) holds.set(holdKey, Math.max(holds.get(holdKey) ?? 0, Date.now() + waitMs));
      if (tries >= MAX_BUSY_TRIES || waitMs > MAX_HOLD_MS) throw error;
      await this.pause(waitMs);
    }
  }

  async #sitOut(holdMs: number): Promise<void> {
    if (holdMs > MAX_HOLD_MS) {
      const message = `Azure is limiting the rate of requests for another ${Math.ceil(holdMs / 1000)} seconds.`;
      throw failure("transient", message, { scope: WHOLE_CLOUD });
    }
    if (holdMs > 0) await this.pause(holdMs);
  }
}

function startsBill(method: string, { pathname }: URL): boolean {
  return (method === "PUT" || method === "POST") && /\/virtualMachines\/[^/]+(\/start)?$/.test(pathname);
}

function backoffMs(tries: number): number {
  return Math.min(FIRST_POLL_MS * 2 ** tries, MAX_POLL_MS);
}

function urlOf(path: string, query: Query = {}): URL {
  const pairs = Object.entries({ "api-version": apiVersionOf(path), ...query });
  const search = pairs.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  return new URL(`${endpoint()}${path.split("/").map(encodeURIComponent).join("/")}?${search}`);
}

/** The token goes with every request, so it must not follow a link to another host. */
function followable(link: string): URL {
  if (URL.canParse(link) && new URL(link).origin === endpoint()) return new URL(link);
  throw failure("unrecognized", `Azure's answer points outside ${endpoint()}, so Aloft did not follow it.`);
}

function understood<T>(schema: z.ZodType<T>, { body }: Reply): T {
  const parsed = schema.safeParse(body);
  if (parsed.success) return parsed.data;
  throw failure("unrecognized", "Azure gave an answer that Aloft does not understand.", {
    detail: z.prettifyError(parsed.error),
  });
}

function hasSucceeded(reply: Reply): boolean {
  const { status } = understood(operationSchema, reply);
  if (/^(failed|canceled)$/i.test(status)) throw azureError(reply.status, reply.body, true);
  return /^succeeded$/i.test(status);
}

function retryAfterMs({ headers }: Reply): number | undefined {
  const wish = headers["retry-after"];
  if (!wish) return undefined;
  const waitMs = /^\d+$/.test(wish) ? Number(wish) * 1000 : Date.parse(wish) - Date.now();
  return Number.isNaN(waitMs) ? undefined : Math.max(FIRST_POLL_MS, waitMs);
}

function noAnswer(error: unknown, method: string): AloftError {
  if (error instanceof AloftError) return error;
  const isHarmless = method === "GET" || wasNeverSent(error);
  return failure(isHarmless ? "transient" : "unknown_outcome", "Azure did not answer.", {
    detail: errorMessage(error) || errorCode(error),
    next: "Check your network, and HTTPS_PROXY if you need a proxy.",
  });
}
