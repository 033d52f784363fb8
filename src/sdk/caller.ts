import { StringDecoder } from "node:string_decoder";
import { Client } from "../client/client.ts";
import type { Connection } from "../client/connection.ts";
import { AloftError, toFailure } from "../protocol/failure.ts";
import { checkOptions } from "./options.ts";
import type { CallOptions, ChangeOptions } from "./types.ts";

const ANY_CALLS_OPTIONS = ["signal", "onEvent"];

/** Runs the CLI's own client under the SDK's terms: a signal aborts all of a call, and failures are typed. */
export class Caller {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** `known` names the options that this call has of its own. */
  async call<T, Options extends CallOptions>(
    options: Options | undefined,
    known: readonly (keyof Options & string)[],
    work: (client: Client) => Promise<T>,
  ): Promise<T> {
    const signal = options?.signal;
    try {
      checkOptions(options ?? {}, [...known, ...ANY_CALLS_OPTIONS]);
      signal?.throwIfAborted();
      return await work(this.#client(signal));
    } catch (error) {
      throw typed(error, signal);
    }
  }

  /** A character may be split between two chunks. */
  async *text<Options extends CallOptions>(
    options: Options,
    known: readonly (keyof Options & string)[],
    read: (client: Client) => AsyncIterable<Buffer>,
  ): AsyncGenerator<string> {
    const { signal } = options;
    const decoder = new StringDecoder();
    try {
      checkOptions(options, [...known, ...ANY_CALLS_OPTIONS]);
      for await (const chunk of read(this.#client(signal))) {
        const piece = decoder.write(chunk);
        if (piece) yield piece;
        signal?.throwIfAborted();
      }
    } catch (error) {
      throw typed(error, signal);
    }
    const rest = decoder.end();
    if (rest) yield rest;
  }

  #client(signal: AbortSignal | undefined): Client {
    return new Client(signal ? this.#connection.until(signal) : this.#connection);
  }
}

function typed(error: unknown, signal: AbortSignal | undefined): unknown {
  if (signal?.aborted) return signal.reason;
  return error instanceof AloftError ? error : new AloftError(toFailure(error), { cause: error });
}

/** A reply's warnings are in no timeline, which their id of 0 shows. */
export function warn({ onEvent }: ChangeOptions, warnings: string[]): void {
  for (const message of warnings) {
    onEvent?.({ id: 0, time: Date.now() / 1000, type: "warning", message, request_id: null, failure: null });
  }
}
