// A server on PostgreSQL. It stands by until it gets the lease, and runs the loops until it is stopped or loses it.
import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout } from "node:timers/promises";
import { loadServerSettings, type ServerSettings } from "../../config/server-settings.ts";
import { failure, summarize, toFailure } from "../../protocol/failure.ts";
import { assertNotNewer, migrate } from "../../state/migrations.ts";
import type { DatabaseAddress } from "../../state/postgres/address.ts";
import { openFenced } from "../../state/postgres/fenced.ts";
import type { Holder } from "../../state/postgres/lease.ts";
import { isUnreachable } from "../../state/postgres/session.ts";
import { setUpDatabase } from "../../state/postgres/set-up.ts";
import { createHandler, type Listeners, openListeners, stopper } from "../listen.ts";
import { log, logAt, openLog } from "../monitoring/log.ts";
import { type Parts, startParts } from "../parts.ts";
import { processName } from "./configuration.ts";
import { DEPOSED, RESTARTED } from "./flags.ts";
import { Front } from "./front.ts";
import { openHop } from "./hop.ts";
import { LeaseKeeper, POLL_MS } from "./lease-keeper.ts";
import { endOtherBalancers } from "./old-balancers.ts";

const DEFAULT_LEASE_SECONDS = 20;
const LEASE_SECONDS = { least: 2, most: 3600 };

/** Serves the API. Returns the function that ends the process. */
export async function listenAsReplica(
  home: string,
  address: DatabaseAddress,
): Promise<(reason: string) => void> {
  const settings = loadServerSettings(home);
  openLog(home, settings.log);
  // Without its parent, nothing holds this replica's lock.
  process.on("disconnect", () => process.exit(1));
  const replica = new ServerReplica(home, address, leaseMsOf(settings));
  // Whoever started the server hears what is wrong. Later there is nobody to tell, and an outage is waited out.
  if (!process.argv.includes(RESTARTED)) await replica.lookAtLease();
  replica.listeners = openListeners(home, settings, replica.front);
  await replica.listeners;
  replica.standBy().catch((error) => {
    logAt("error", `This replica cannot go on: ${summarize(toFailure(error))}`, error);
    process.exit(1);
  });
  return replica.shutDown;
}

function leaseMsOf({ lease_seconds: seconds = DEFAULT_LEASE_SECONDS }: ServerSettings): number {
  const { least, most } = LEASE_SECONDS;
  if (seconds >= least && seconds <= most) return Math.round(seconds * 1000);
  throw failure("invalid_request", `\`lease_seconds\` in server.yaml must be from ${least} to ${most}.`);
}

/** At once, with no tidying up: the next holder resumes from the records, as it would after a crash. */
function stepDown(reason: string): never {
  logAt("warn", `Stepping down to be a standby, because ${reason}.`);
  process.exit(DEPOSED);
}

class ServerReplica {
  readonly front: Front;
  listeners: Promise<Listeners> | undefined;
  readonly shutDown = stopper(
    () => void this.listeners?.then((listeners) => listeners.close()),
    () => this.#parts?.pool.closeAll(),
  );
  readonly #home: string;
  readonly #address: DatabaseAddress;
  readonly #leaseMs: number;
  readonly #keeper: LeaseKeeper;
  #me: Holder | undefined;
  #parts: Parts | undefined;
  #followedEpoch: number | undefined;

  constructor(home: string, address: DatabaseAddress, leaseMs: number) {
    this.#home = home;
    this.#address = address;
    this.#leaseMs = leaseMs;
    this.front = new Front(leaseMs);
    const onOutage = (cause: unknown) => this.front.noteOutage("lease", cause);
    this.#keeper = new LeaseKeeper(address, leaseMs, { onDeposed: stepDown, onOutage });
  }

  /** Resolves once this replica is the active one. */
  async standBy(): Promise<void> {
    while (!this.#parts) {
      await this.lookAtLease().catch((error) => {
        if (!isUnreachable(error)) throw error;
        this.front.noteOutage("lease", error);
      });
      await setTimeout(POLL_MS);
    }
  }

  async lookAtLease(): Promise<void> {
    this.#me ??= await this.#join();
    const { epoch, holder } = await this.#keeper.tryToTake(this.#me);
    if (holder === this.#me) return this.#lead(holder.name, epoch);
    this.front.follow(holder);
    if (!holder || epoch === this.#followedEpoch) return;
    this.#followedEpoch = epoch;
    log(`Standing by, while ${holder.name} holds the lease.`, { epoch });
  }

  async #join(): Promise<Holder> {
    await setUpDatabase(this.#home, this.#address);
    const address = process.env.ALOFT_REPLICA_ADDRESS || (await this.#keeper.localAddress()) || "127.0.0.1";
    const secret = randomBytes(32).toString("hex");
    const name = process.env.ALOFT_REPLICA || hostname();
    return {
      name,
      process: processName(process.pid),
      secret,
      ...(await openHop(address, secret, this.front)),
    };
  }

  async #lead(name: string, epoch: number): Promise<void> {
    this.front.follow(null);
    const database = await openFenced(this.#address, {
      epoch,
      leaseMs: this.#leaseMs,
      onDeposed: stepDown,
      onOutage: (cause) => this.front.noteOutage("records", cause),
    });
    await assertNotNewer(database, `The database at ${this.#address.label}`, "postgres");
    await migrate(database, "postgres");
    await endOtherBalancers(this.#home).catch((error) =>
      log("Another replica's load balancer is left:", error),
    );
    const baseUrl = async () => {
      if (!this.listeners) throw failure("transient", "The server is not listening yet.");
      return (await this.listeners).baseUrl();
    };
    this.#parts = await startParts(this.#home, baseUrl, {
      database,
      replica: { name, role: "active", epoch },
    });
    this.front.lead(createHandler(this.#parts, this.shutDown));
    log(`This replica, ${name}, holds the lease.`, { epoch });
  }
}
