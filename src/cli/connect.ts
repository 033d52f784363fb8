import { aloftHome } from "../base/home.ts";
import { Client } from "../client/client.ts";
import { findLogin, type Login } from "../client/login.ts";
import { startOwnServer } from "../client/own-server.ts";
import type { Failure } from "../protocol/failure.ts";

/** A client of the server that the user has logged in to, or else of this home's own. */
export function connect(home = aloftHome(), endpoint?: string): Client {
  const login = findLogin(home, { endpoint });
  return login ? connectTo(login, home) : connectLocal(home);
}

export function connectTo(login: Login, home = aloftHome()): Client {
  const onWaiting = ({ message }: Failure) => process.stderr.write(`${message} Trying again.\n`);
  return new Client({ home, login, onWaiting });
}

/** A client of this home's own server, whatever the login. It starts the server when it needs one. */
export function connectLocal(home = aloftHome()): Client {
  return new Client({ home, startServer: () => startOwnServer(home) });
}

/** A client of this home's own server that never starts or replaces it. */
export function connectIfRunning(): Client {
  return new Client({ home: aloftHome() });
}

/** Whoever sets this expects their team's clusters and accounts, and would otherwise get their own unawares. */
export function foreignServerWarnings(): string[] {
  if (!process.env.SKYPILOT_API_SERVER_ENDPOINT) return [];
  return ["SKYPILOT_API_SERVER_ENDPOINT names SkyPilot's server, which Aloft never uses."];
}
