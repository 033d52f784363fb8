// One connection to PostgreSQL, and what its errors mean.
import { Socket } from "node:net";
import type { Client, QueryResult, QueryResultRow } from "pg";
import { errorCode, errorMessage } from "../../base/errors.ts";
import { type AloftError, failure } from "../../protocol/failure.ts";
import type { DatabaseAddress } from "./address.ts";

export const DATABASE_UNREACHABLE = "database_unreachable";

/** A lost connection, a shutdown, a timeout of ours or a deadlock: the work is undone, and can be tried again. */
const PASSING = /^(08|40|57P|25P03|55P03|53300)/;
const DISK_FULL = "53100";
/** No memory, a cancelled statement, a failing disk, damaged data or a read-only database. */
const AILING = /^(53|57|58|XX|25006)/;
const TOO_LONG_TO_INDEX = "54000";
const INSUFFICIENT_PRIVILEGE = "42501";

export interface Patience {
  /** For a connection to be made. */
  connectMs: number;
  /** For a statement's answer. */
  answerMs: number;
  /** For this process's next statement, while it holds locks. */
  idleMs: number;
}

export const UNHURRIED: Patience = { connectMs: 10_000, answerMs: 300_000, idleMs: 60_000 };

export function isUnreachable(error: unknown): error is AloftError {
  return (error as Partial<AloftError>)?.failure?.code === DATABASE_UNREACHABLE;
}

/** PostgreSQL's text cannot hold NUL. Records lose nothing by this, since JSON spells it out. */
export function storable(value: unknown): unknown {
  return typeof value === "string" ? value.replaceAll("\0", "\uFFFD") : value;
}

export class Session {
  readonly #client: Client;
  readonly #socket: Socket;
  readonly #address: DatabaseAddress;

  private constructor(client: Client, socket: Socket, address: DatabaseAddress) {
    this.#client = client;
    this.#socket = socket;
    this.#address = address;
  }

  static async open(address: DatabaseAddress, patience = UNHURRIED): Promise<Session> {
    const { Client, DatabaseError, types } = await import("./bundle.ts");
    const socket = new Socket();
    try {
      const client = new Client({
        connectionString: address.reveal(),
        application_name: "aloft",
        stream: () => socket,
        keepAlive: true,
        keepAliveInitialDelayMillis: 10_000,
        connectionTimeoutMillis: patience.connectMs,
        query_timeout: patience.answerMs,
      });
      // As in SQLite. Ids and times in milliseconds are far below 2^53.
      for (const type of [types.builtins.INT8, types.builtins.NUMERIC]) client.setTypeParser(type, Number);
      const session = new Session(client, socket, address);
      client.on("error", () => session.close());
      await client.connect();
      await client.query(`set synchronous_commit = on;
        set default_transaction_isolation = 'read committed';
        set idle_in_transaction_session_timeout = ${Math.ceil(patience.idleMs)}`);
      const { rows } = await client.query("select pg_is_in_recovery() as is_copy");
      if (rows[0].is_copy) throw new Error("it is a read-only standby");
      return session;
    } catch (error) {
      socket.destroy();
      if (!(error instanceof DatabaseError) || PASSING.test(error.code ?? ""))
        throw unreachable(address, error);
      throw failure("auth", `The database at ${address.label} refused Aloft.`, {
        detail: error.message,
        next: "Check the user, the password and the name in the database's URL. The database must exist.",
      });
    }
  }

  /** This machine's end of the connection. A unix socket has none. */
  get localAddress(): string | undefined {
    return this.#socket.localAddress;
  }

  /** Text with no parameters may hold several statements, and gives the result of the last. */
  async query<Row extends QueryResultRow>(
    text: string,
    parameters: readonly unknown[] = [],
  ): Promise<QueryResult<Row>> {
    try {
      const result = await this.#client.query<Row>(text, parameters.map(storable));
      return Array.isArray(result) ? result.at(-1) : result;
    } catch (error) {
      throw this.#explain(error);
    }
  }

  /** Any transaction is undone. */
  close(): void {
    this.#socket.destroy();
  }

  /** Never the error itself, whose fields may quote a whole row. */
  #explain(error: unknown): Error {
    const code = errorCode(error) ?? "";
    const detail = errorMessage(error);
    const isAnswer = error instanceof Error && "severity" in error;
    if (isAnswer ? PASSING.test(code) : !(error instanceof TypeError || error instanceof RangeError)) {
      this.close();
      return unreachable(this.#address, error);
    }
    const database = `The database at ${this.#address.label}`;
    if (code === DISK_FULL)
      return failure("system", `${database} is full.`, { detail, next: "Give it room." });
    if (AILING.test(code)) {
      const next = "See PostgreSQL's own log. Your machines run on.";
      return failure("system", `${database} could not carry out a statement.`, { detail, next });
    }
    if (code === TOO_LONG_TO_INDEX) {
      return failure("invalid_request", "A name is too long for the database.", {
        detail,
        next: "Use a shorter one.",
      });
    }
    if (code === INSUFFICIENT_PRIVILEGE) {
      const next = "Make Aloft's user the database's owner.";
      return failure("permission", `${database} refused a statement.`, { detail, next });
    }
    return Object.assign(new Error(detail), { code });
  }
}

function unreachable(address: DatabaseAddress, error: unknown): AloftError {
  return failure("unreachable", `The database at ${address.label} does not answer.`, {
    code: DATABASE_UNREACHABLE,
    detail: errorMessage(error) || errorCode(error),
    next: "Check that it is running and can be reached from here, and the TLS settings in its URL.",
  });
}
