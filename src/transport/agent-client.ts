import { type ClientHttp2Session, type ClientHttp2Stream, connect, constants } from "node:http2";
import { Duplex } from "node:stream";
import { ignore } from "../base/async.ts";
import { errorMessage } from "../base/errors.ts";
import { plural } from "../base/words.ts";
import {
  AGENT_CALLS,
  AGENT_PROTOCOL,
  type CallName,
  type CallReply,
  type CallRequest,
  type StreamName,
  type StreamRequest,
} from "../protocol/agent.ts";
import { AloftError, failure } from "../protocol/failure.ts";
import { readEagerly } from "./eager-reader.ts";
import {
  CONNECTION_WINDOW_BYTES,
  decodeFailure,
  decodeHeader,
  encodeHeader,
  FAILURE_HEADER,
  NO_RESULT,
  PARAMETERS_HEADER,
  RESULT_HEADER,
  readMessage,
  SESSION_OPTIONS,
  watchForSilence,
} from "./http2.ts";

export interface AgentCalls {
  call<Name extends CallName>(
    name: Name,
    request: CallRequest<Name>,
    signal?: AbortSignal,
  ): Promise<CallReply<Name>>;
}

/** Typed calls and streams to one agent, over any byte stream. A broken path is always `unreachable` or the provider's own failure. */
export class AgentClient implements AgentCalls {
  /** Resolves when the connection has ended, for whatever reason. */
  readonly closed: Promise<void>;
  readonly #session: ClientHttp2Session;
  readonly #bytes: Duplex;
  readonly #eagerBytes: Duplex;
  readonly #peer: string;
  #cause: AloftError | undefined;
  #openStreams = 0;

  /** `peer` names the other end in messages, such as `the agent on worker1`. */
  constructor(bytes: Duplex, peer: string) {
    this.#bytes = bytes;
    this.#peer = peer;
    bytes.on("error", (error) => {
      if (error instanceof AloftError) this.#cause ??= error;
    });
    this.#eagerBytes = readEagerly(bytes);
    this.#session = connect("http://agent", { ...SESSION_OPTIONS, createConnection: () => this.#eagerBytes });
    this.#session.on("error", ignore);
    this.#session.once("connect", () => {
      if (!this.#session.destroyed) this.#session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
    });
    this.closed = new Promise((resolve) => {
      this.#session.once("close", resolve);
      bytes.once("close", resolve);
    });
    void this.closed.then(() => this.close());
    watchForSilence(this.#session, (seconds) => {
      this.#cause ??= failure(
        "unreachable",
        `There has been no answer from ${peer} for ${plural(seconds, "second")}.`,
      );
      this.close();
    });
  }

  get isOpen(): boolean {
    return !this.#session.destroyed && !this.#session.closed && !this.#bytes.destroyed;
  }

  get isBusy(): boolean {
    return this.#openStreams > 0;
  }

  async call<Name extends CallName>(
    name: Name,
    request: CallRequest<Name>,
    signal?: AbortSignal,
  ): Promise<CallReply<Name>> {
    const stream = this.#request(`call/${name}`, {}, signal);
    stream.end(JSON.stringify(request));
    const reply = await readMessage(stream).catch((error) => {
      signal?.throwIfAborted();
      throw this.#explain(error);
    });
    const result = AGENT_CALLS[name].reply.safeParse(reply);
    if (!result.success) throw this.#unreadable(result.error);
    return result.data as CallReply<Name>;
  }

  /** The agent's refusal, or a break in the path, arrives as the stream's error. A result is its `result` event. */
  open<Name extends StreamName>(name: Name, request: StreamRequest<Name>, signal?: AbortSignal): Duplex {
    return this.#request(`stream/${name}`, { [PARAMETERS_HEADER]: encodeHeader(request) }, signal);
  }

  /** How much the agent may send on each stream ahead of its reader. */
  setStreamWindow(bytes: number): void {
    if (this.isOpen) this.#session.settings({ initialWindowSize: bytes });
  }

  close(): void {
    this.#session.destroy();
    // This ends the bytes too. Left open, it would keep the session waiting for an end that never comes.
    this.#eagerBytes.destroy();
  }

  #request(path: string, headers: Record<string, string>, signal?: AbortSignal): Duplex {
    signal?.throwIfAborted();
    if (!this.isOpen) throw this.#explain(undefined);
    const inner = this.#session.request({
      ":method": "POST",
      ":path": `/${AGENT_PROTOCOL}/${path}`,
      ...headers,
    });
    const outer = this.#withTrueEnding(inner);
    const abort = () => outer.destroy(signal?.reason);
    signal?.addEventListener("abort", abort);
    this.#openStreams++;
    outer.once("close", () => {
      this.#openStreams--;
      signal?.removeEventListener("abort", abort);
    });
    return outer;
  }

  /** Node ends a stream quietly when its session dies. Here it ends only if the agent's trailers say so. */
  #withTrueEnding(inner: ClientHttp2Stream): Duplex {
    let isWhole = false;
    const outer: Duplex = new Duplex({
      read: () => inner.resume(),
      write: (chunk, _encoding, done) => {
        // The agent ended its side, and has since stopped reading. Any other break is reported below.
        if (inner.destroyed && outer.readableEnded) done(this.#explain(undefined));
        else inner.write(chunk, () => done());
      },
      final(done) {
        inner.end();
        done();
      },
      destroy(error, done) {
        // HTTP/2 drops a peer that resets a thousand streams in short order, so one that is over is left to close.
        const isOver = inner.closed || inner.destroyed || (isWhole && outer.writableFinished);
        if (!isOver) inner.close(constants.NGHTTP2_CANCEL);
        inner.resume();
        done(error);
      },
    });
    const breakOff = (error?: unknown) => isWhole || outer.destroy(this.#explain(error));
    let refusal: AloftError | undefined;
    inner.on("trailers", (trailers) => {
      const { [FAILURE_HEADER]: header, [RESULT_HEADER]: result } = trailers;
      // What a listener throws would end the whole process.
      try {
        if (header) refusal = new AloftError(decodeFailure(header));
        if (result && result !== NO_RESULT) outer.emit("result", decodeHeader(result));
        isWhole = !header;
      } catch (cause) {
        refusal = this.#unreadable(cause);
      }
    });
    inner.on("data", (chunk) => outer.destroyed || outer.push(chunk) || inner.pause());
    // The provider's own account of a break may arrive a moment after the break itself.
    inner.on("end", () => (isWhole ? outer.push(null) : setImmediate(() => breakOff(refusal))));
    inner.on("error", (error) => setImmediate(() => breakOff(refusal ?? error)));
    inner.on("close", () => {
      if (inner.readableEnded && isWhole) return;
      setImmediate(() => outer.destroy(this.#explain(refusal)));
    });
    outer.on("error", ignore);
    return outer;
  }

  #unreadable(cause: unknown): AloftError {
    return failure("unrecognized", `The answer of ${this.#peer} cannot be read.`, {
      detail: errorMessage(cause),
      next: "Use the newest version of Aloft that has worked with this cluster.",
      cause,
    });
  }

  #explain(error: unknown): AloftError {
    if (error instanceof AloftError) return error;
    const detail = error === undefined ? undefined : errorMessage(error);
    return (
      this.#cause ??
      failure("unreachable", `The connection to ${this.#peer} was lost.`, { detail, cause: error })
    );
  }
}
