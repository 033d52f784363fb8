// Finds out who is calling, before any route is chosen or any body is read.
import type { Context } from "hono";
import type { ApiEnv } from "../dispatch.ts";
import type { Services } from "../services.ts";
import { type Caller, NOBODY, unauthenticated } from "../visit.ts";
import { arrivalOf } from "./arrival.ts";

/** All that needs no token. The router sees the same path, so no spelling can be open here and another route there. */
const OPEN_PATHS = /^\/(api\/health|dashboard(\/.*)?|favicon\.ico)?$/;
const SESSIONS_PATH = "/api/sessions";

export class Gate {
  readonly #services: Services;

  constructor(services: Services) {
    this.#services = services;
  }

  /** Sets the call's `visit`, or throws its refusal. */
  admit(c: Context<ApiEnv>): void {
    const caller = this.#identify(c);
    c.set("visit", { ...this.#services, caller });
    if (!caller.token) return;
    const { incoming, outgoing } = c.env;
    const forget = this.#services.accounts.openCalls.add(caller, () => incoming.socket.destroy());
    outgoing.once("close", forget);
  }

  #identify({ req, env }: Context<ApiEnv>): Caller {
    const { accounts, owner } = this.#services;
    if (!arrivalOf(env.incoming).isRemote) return { user: owner, role: "admin", isRemote: false };
    if (["GET", "HEAD"].includes(req.method) && OPEN_PATHS.test(req.path)) return NOBODY;
    const secret = /^Bearer +(\S+)$/i.exec(env.incoming.headers.authorization ?? "")?.[1];
    if (!secret) throw unauthenticated("This server needs a token.");
    const caller = accounts.authenticate(secret);
    if (caller.token?.kind === "code" && !(req.method === "POST" && req.path === SESSIONS_PATH)) {
      throw unauthenticated("A one-time code can only open a session.");
    }
    return caller;
  }
}
