import { aloftHome } from "../base/home.ts";
import { Connection } from "../client/connection.ts";
import { findLogin } from "../client/login.ts";
import { startOwnServer } from "../client/own-server.ts";
import type { ServerInfo } from "../protocol/api.ts";
import { Caller } from "./caller.ts";
import { clustersOf } from "./clusters.ts";
import { jobsOf } from "./jobs.ts";
import { checkOptions } from "./options.ts";
import { servicesOf } from "./services.ts";
import type { AloftOptions, CallOptions, Clusters, Jobs, Services } from "./types.ts";

/**
 * A client of the server that the CLI would use, which it starts if that is this machine's own.
 * Calls reject with an `AloftError`. There is nothing to close.
 */
export class Aloft {
  readonly clusters: Clusters;
  readonly jobs: Jobs;
  readonly services: Services;
  readonly #caller: Caller;

  constructor(options: AloftOptions = {}) {
    checkOptions(options, ["endpoint", "token", "caFile", "home"]);
    const { home: givenHome, ...choice } = options;
    const home = aloftHome(givenHome === undefined ? process.env : { ALOFT_HOME: givenHome });
    const login = findLogin(home, choice);
    this.#caller = new Caller(new Connection({ home, login, startServer: () => startOwnServer(home) }));
    this.clusters = clustersOf(this.#caller);
    this.jobs = jobsOf(this.#caller);
    this.services = servicesOf(this.#caller);
  }

  /** The server's version, and who you are to it. */
  info(options?: CallOptions): Promise<ServerInfo> {
    return this.#caller.call(options, [], (client) => client.info());
  }
}
