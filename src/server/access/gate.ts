// Finds out who is calling and whether they may now, before any route is chosen or any body is read.
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Context } from "hono";
import { failure } from "../../protocol/failure.ts";
import type { ApiEnv } from "../http/dispatch.ts";
import type { Parts } from "../parts.ts";
import { type Caller, NOBODY, unauthenticated } from "../visit.ts";
import { arrivalOf } from "./arrival.ts";
import { RateLimit } from "./rate-limit.ts";

/** All that needs no token. The router sees the same path, so no spelling can be open here and another route there. */
const OPEN_PATHS = /^\/(api\/health|dashboard(\/[\w-][\w.-]*)*\/?|favicon\.ico)?$/;
const SESSIONS_PATH = "/api/sessions";

const DEFAULT_REQUESTS_PER_SECOND = 200;
const BURST_SECONDS = 10;
const DEFAULT_OPEN_REQUESTS = 1000;
const BAD_TOKENS = { perSecond: 5, burst: 500 };
const UNREAD_BODY_TIMEOUT_MS = 2000;

export class Gate {
  readonly #parts: Parts;
  readonly #perSecond: number;
  readonly #requests: RateLimit;
  readonly #badTokens = new RateLimit(BAD_TOKENS);

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#perSecond = parts.settings.limits?.requests_per_second ?? DEFAULT_REQUESTS_PER_SECOND;
    this.#requests = new RateLimit({ perSecond: this.#perSecond, burst: this.#perSecond * BURST_SECONDS });
  }

  /** Sets the call's `visit`, or throws its refusal. */
  admit(c: Context<ApiEnv>): void {
    const { incoming, outgoing } = c.env;
    const { accounts, owner } = this.#parts;
    if (!arrivalOf(incoming).isRemote) {
      c.set("visit", { ...this.#parts, caller: { user: owner, role: "admin", isRemote: false } });
      return;
    }
    outgoing.once("finish", () => dropIfStillSending(incoming));
    const caller = this.#identify(c);
    c.set("visit", { ...this.#parts, caller });
    if (caller === NOBODY) return;
    this.#assertWithinLimits(caller, outgoing);
    outgoing.once("close", accounts.openCalls.add(caller, incoming.socket));
    outgoing.setHeader("cache-control", "no-store");
    outgoing.setHeader("x-content-type-options", "nosniff");
  }

  #identify({ req, env: { incoming, outgoing } }: Context<ApiEnv>): Caller {
    if (["GET", "HEAD"].includes(req.method) && OPEN_PATHS.test(req.path)) return NOBODY;
    const secret = /^Bearer +(\S+)$/i.exec(incoming.headers.authorization ?? "")?.[1];
    if (!secret) throw unauthenticated("This server needs a token.");
    const caller = this.#authenticate(secret, incoming, outgoing);
    if (caller.token?.kind === "code" && !(req.method === "POST" && req.path === SESSIONS_PATH)) {
      throw unauthenticated("A one-time code can only open a session.");
    }
    return caller;
  }

  /** The token is tried first, so that a neighbour's failures never shut out a good one. */
  #authenticate(secret: string, incoming: IncomingMessage, outgoing: ServerResponse): Caller {
    try {
      return this.#parts.accounts.authenticate(secret);
    } catch (refusal) {
      const wait = this.#badTokens.take(arrivalOf(incoming).address);
      if (wait === 0) throw refusal;
      throw tooMany(outgoing, wait, "The token is not good, like too many others from this address.");
    }
  }

  #assertWithinLimits({ user }: Caller, outgoing: ServerResponse): void {
    const { accounts, settings } = this.#parts;
    const wait = this.#requests.take(user.id);
    if (wait > 0) {
      throw tooMany(outgoing, wait, `You are over the limit of ${this.#perSecond} requests a second.`);
    }
    const mostOpen = settings.limits?.open_requests ?? DEFAULT_OPEN_REQUESTS;
    if (accounts.openCalls.countOf(user.id) >= mostOpen) {
      throw tooMany(outgoing, 1, `You are at the limit of ${mostOpen} open requests, streams and tunnels.`);
    }
  }
}

function tooMany(outgoing: ServerResponse, waitSeconds: number, message: string) {
  outgoing.setHeader("retry-after", waitSeconds);
  return failure("transient", message, { code: "rate_limited", next: `Try again in ${waitSeconds} s.` });
}

/** A caller who has had their answer must not hold the connection by trickling a body. */
function dropIfStillSending(incoming: IncomingMessage): void {
  if (incoming.complete) return;
  const { socket } = incoming;
  setTimeout(() => incoming.complete || socket?.destroy(), UNREAD_BODY_TIMEOUT_MS).unref();
}
