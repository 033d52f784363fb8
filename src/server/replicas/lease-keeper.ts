// Watches the lease, takes it when it lapses, and renews it. It has a connection of its own, so no query holds it up.
import { setTimeout } from "node:timers/promises";
import { livePid } from "../../base/process-identity.ts";
import type { DatabaseAddress } from "../../state/postgres/address.ts";
import {
  type Holder,
  type Lease,
  readLease,
  releaseLease,
  renewLease,
  takeLease,
} from "../../state/postgres/lease.ts";
import { Session } from "../../state/postgres/session.ts";
import { machinePrefix } from "./configuration.ts";
import { stopAfter, thisMoment } from "./watchdog.ts";

export const POLL_MS = 250;
const RENEWALS_PER_LEASE = 8;
/** The rest of the lease is for calls that are on their way to end, and for clocks that run at different rates. */
const TRUSTED_SHARE = 0.8;

export interface KeeperEvents {
  /** Must end the process. */
  onDeposed(reason: string): void;
  /** With the cause, or with nothing when the database has answered. */
  onOutage(cause: unknown): void;
}

export class LeaseKeeper {
  readonly #address: DatabaseAddress;
  readonly #leaseMs: number;
  readonly #events: KeeperEvents;
  #session: Session | undefined;

  constructor(address: DatabaseAddress, leaseMs: number, events: KeeperEvents) {
    this.#address = address;
    this.#leaseMs = leaseMs;
    this.#events = events;
  }

  /** The address from which this machine reaches the database. */
  localAddress(): Promise<string | undefined> {
    return this.#ask(async (session) => session.localAddress);
  }

  /** Gives the lease as it now is. If `me` holds it, it is renewed from here on. */
  tryToTake(me: Holder): Promise<Lease> {
    return this.#ask(async (session) => {
      const { epoch: current, holder } = await readLease(session);
      if (holder && !isAbandoned(holder, me)) return { epoch: current, holder };
      if (holder) await releaseLease(session, holder.process);
      // The database's count starts later than this one, and so ends later.
      const askedAt = thisMoment();
      const epoch = await takeLease(session, me, this.#leaseMs);
      if (epoch === undefined) return { epoch: current, holder: null };
      const lapse = () => this.#events.onDeposed("it could not renew the lease in time");
      void this.#renew(epoch, stopAfter(this.#leaseMs * TRUSTED_SHARE, askedAt, lapse));
      return { epoch, holder: me };
    });
  }

  async #renew(epoch: number, extend: ReturnType<typeof stopAfter>): Promise<void> {
    const interval = this.#leaseMs / RENEWALS_PER_LEASE;
    for (let pause = interval; ; ) {
      await setTimeout(pause);
      const askedAt = thisMoment();
      const isHeld = await this.#ask((session) => renewLease(session, epoch, this.#leaseMs)).catch(
        () => undefined,
      );
      if (isHeld === false) return this.#events.onDeposed("the lease has lapsed");
      if (isHeld) extend(askedAt);
      pause = isHeld ? interval : POLL_MS;
    }
  }

  async #ask<T>(work: (session: Session) => Promise<T>): Promise<T> {
    const ms = this.#leaseMs / 4;
    try {
      this.#session ??= await Session.open(this.#address, { connectMs: ms, answerMs: ms, idleMs: ms });
      const result = await work(this.#session);
      this.#events.onOutage(undefined);
      return result;
    } catch (error) {
      this.#session?.close();
      this.#session = undefined;
      this.#events.onOutage(error);
      throw error;
    }
  }
}

/** Taken by this process without its hearing so, or by an earlier one of this replica's that is seen to have ended. */
function isAbandoned(holder: Holder, me: Holder): boolean {
  if (holder.process === me.process) return true;
  const prefix = machinePrefix();
  if (holder.name !== me.name || !holder.process.startsWith(prefix)) return false;
  return livePid(holder.process.slice(prefix.length)) === undefined;
}
