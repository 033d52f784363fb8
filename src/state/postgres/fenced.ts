// The handle of the replica that holds the lease.
//
// Every write transaction begins by updating the one row of `fence`, if that still bears this replica's epoch. The
// update also leaves the transaction's number there, which tells afterwards whether a commit that got no answer took
// effect. So a lost connection is never an error: the work waits, and is done exactly once.
import { setTimeout } from "node:timers/promises";
import { type CompiledQuery, Kysely, type Transaction, type TransactionBuilder } from "kysely";
import type { QueryResult } from "pg";
import { type AloftError, failure } from "../../protocol/failure.ts";
import type { Tables } from "../database.ts";
import type { DatabaseAddress } from "./address.ts";
import { type Channel, configOver } from "./dialect.ts";
import { isUnreachable, Session, UNHURRIED } from "./session.ts";

const RETRY_MS = 100;
const LOCK_TIMEOUT_MS = 1000;

/** Ends the sessions of writers that were frozen or cut off inside a transaction. */
const EVICT_WRITERS = `select pg_terminate_backend(activity.pid)
  from pg_locks held join pg_stat_activity activity using (pid)
  where held.relation = 'fence'::regclass and held.mode = 'RowExclusiveLock'
    and activity.datname = current_database() and activity.usename = current_user and pid <> pg_backend_pid()`;

export interface Tenure {
  epoch: number;
  leaseMs: number;
  /** This replica may no longer act on what it knows. */
  onDeposed(reason: string): void;
  /** With the cause, or with nothing once the database answers again. */
  onOutage(cause: AloftError | undefined): void;
}

/** Resolves once no earlier holder of the lease can write. */
export async function openFenced(address: DatabaseAddress, tenure: Tenure): Promise<Kysely<Tables>> {
  const channel = new FencedChannel(address, tenure);
  await channel.connected();
  return new RetryingKysely(configOver(channel));
}

async function untilDone<T>(work: () => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await work();
    } catch (error) {
      if (!isUnreachable(error)) throw error;
      await setTimeout(RETRY_MS);
    }
  }
}

/** A transaction that was cut short is run again from its start, before anything that was asked for later. */
class RetryingKysely extends Kysely<Tables> {
  override transaction(): TransactionBuilder<Tables> {
    const execute = <T>(work: (db: Transaction<Tables>) => Promise<T>) =>
      this.connection().execute((db) => untilDone(() => db.transaction().execute(work)));
    return Object.assign(super.transaction(), { execute });
  }
}

class FencedChannel implements Channel {
  readonly #address: DatabaseAddress;
  readonly #tenure: Tenure;
  #session: Session | undefined;
  /** The session of the transaction that is under way, even if it has been lost. */
  #transaction: Session | undefined;
  #lastBegun = 0;
  #lastCommitted = 0;
  #isClosed = false;

  constructor(address: DatabaseAddress, tenure: Tenure) {
    this.#address = address;
    this.#tenure = tenure;
  }

  run({ sql, parameters }: CompiledQuery): Promise<QueryResult> {
    if (this.#transaction) return this.#send(this.#transaction, sql, parameters);
    return untilDone(async () => {
      if (/^select\b/i.test(sql)) return this.#send(await this.connected(), sql, parameters);
      const session = await this.#begin();
      const result = await this.#send(session, sql, parameters).catch(async (error) => {
        await this.rollback();
        throw error;
      });
      await this.commit();
      return result;
    });
  }

  async begin(): Promise<void> {
    await this.#begin();
  }

  async commit(): Promise<void> {
    const session = this.#endTransaction();
    if (!session) throw new Error("No transaction is under way.");
    try {
      const { command } = await this.#send(session, "commit");
      if (command !== "COMMIT") throw new Error("A transaction went on after one of its statements failed.");
      this.#lastCommitted = this.#lastBegun;
    } catch (error) {
      if (!isUnreachable(error)) throw error;
      await this.connected();
      if (this.#lastCommitted !== this.#lastBegun) throw error;
    }
  }

  async rollback(): Promise<void> {
    const session = this.#endTransaction();
    if (session) await this.#send(session, "rollback").catch(() => this.#drop());
  }

  close(): void {
    this.#isClosed = true;
    this.#drop();
  }

  /** Waits for as long as it takes. The lease puts an end to that. */
  async connected(): Promise<Session> {
    while (!this.#session) {
      if (this.#isClosed) throw failure("conflict", "This server no longer has the use of the database.");
      try {
        this.#session = await this.#connect();
        this.#tenure.onOutage(undefined);
      } catch (error) {
        if (this.#isClosed) throw error;
        this.#tenure.onOutage(error as AloftError);
        await setTimeout(RETRY_MS);
      }
    }
    return this.#session;
  }

  async #connect(): Promise<Session> {
    const { epoch, leaseMs } = this.#tenure;
    const session = await Session.open(this.#address, {
      ...UNHURRIED,
      connectMs: leaseMs / 4,
      idleMs: leaseMs,
    });
    try {
      const current = await session.query("select 1 from lease where epoch = $1", [epoch]);
      if (current.rowCount === 0) throw this.#deposed("another replica has taken the lease");
      await session.query(EVICT_WRITERS);
      // It waits for the row's lock, so any commit that was on its way has been settled by the time that it answers.
      const { rows } = await session.query<{
        last_write: number;
      }>(`set local lock_timeout = ${LOCK_TIMEOUT_MS};
        update fence set last_write = case when epoch = ${epoch} then last_write else 0 end, epoch = ${epoch}
        where epoch <= ${epoch} returning last_write`);
      if (!rows[0]) throw this.#deposed("another replica has taken the lease");
      if (rows[0].last_write < this.#lastCommitted)
        throw this.#deposed("the database has lost its last writes");
      this.#lastCommitted = rows[0].last_write;
      // A write that did not pass the fence is thereby an error.
      await session.query("set default_transaction_read_only = on");
      return session;
    } catch (error) {
      session.close();
      throw error;
    }
  }

  async #begin(): Promise<Session> {
    const session = await this.connected();
    const passFence = `update fence set last_write = ${++this.#lastBegun} where epoch = ${this.#tenure.epoch}`;
    const { rowCount } = await this.#send(session, `begin read write; ${passFence}`).catch((error) => {
      this.#drop();
      throw error;
    });
    if (rowCount === 0) throw this.#deposed("another replica has taken the lease");
    this.#transaction = session;
    return session;
  }

  #endTransaction(): Session | undefined {
    const session = this.#transaction;
    this.#transaction = undefined;
    return session;
  }

  async #send(session: Session, text: string, parameters?: readonly unknown[]): Promise<QueryResult> {
    try {
      return await session.query(text, parameters);
    } catch (error) {
      if (isUnreachable(error)) this.#drop();
      throw error;
    }
  }

  #drop(): void {
    this.#session?.close();
    this.#session = undefined;
  }

  #deposed(reason: string): AloftError {
    this.close();
    this.#tenure.onDeposed(reason);
    return failure("conflict", `Nothing was written, because ${reason}.`, { code: "fenced" });
  }
}
