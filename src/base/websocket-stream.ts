// A byte stream over a WebSocket, which proxies pass where they would refuse any other upgrade.
// Binary messages are the bytes. The text message `end` closes one direction, which WebSockets cannot do themselves.

import type { ClientRequestArgs, IncomingMessage } from "node:http";
import { Duplex } from "node:stream";
import WebSocket, { WebSocketServer } from "ws";
import { codedError } from "./errors.ts";

const END = "end";
const MESSAGE_BYTES = 2 ** 18;
const OPTIONS = { perMessageDeflate: false, maxPayload: 4 * MESSAGE_BYTES };
/** Well within the minute that proxies commonly let a connection idle. */
const PING_MS = 15_000;
const MAX_SILENT_PINGS = 4;

export class WebSocketStream extends Duplex {
  readonly #socket: WebSocket;
  readonly #pinger: NodeJS.Timeout;
  #silentPings = 0;
  #hasPeerEnded = false;
  #hasEnded = false;

  constructor(socket: WebSocket, pingMs = PING_MS) {
    super({ allowHalfOpen: true, highWaterMark: MESSAGE_BYTES });
    this.#socket = socket;
    this.#pinger = setInterval(() => this.#ping(), pingMs).unref();
    for (const sign of ["message", "ping", "pong"]) {
      socket.on(sign, () => {
        this.#silentPings = 0;
      });
    }
    socket.on("message", (data: Buffer, isBinary) => this.#receive(data, isBinary));
    socket.on("error", (error) => this.destroy(lost(error.message)));
    socket.on("close", () => {
      clearInterval(this.#pinger);
      // What came before the peer's `end` is whole, and may not have been read yet.
      if (!this.#hasPeerEnded) this.destroy(lost("it was closed"));
      else if (this.readableEnded) this.#dropWriter();
      else this.once("end", () => this.#dropWriter());
    });
  }

  override _read(): void {
    this.#socket.resume();
  }

  override _write(chunk: Buffer, _encoding: string, done: (error?: Error) => void): void {
    const rest = chunk.subarray(MESSAGE_BYTES);
    this.#socket.send(chunk.subarray(0, MESSAGE_BYTES), (error) => {
      if (error) done(lost(error.message));
      else if (rest.length > 0) this._write(rest, "", done);
      else done();
    });
  }

  override _final(done: () => void): void {
    this.#hasEnded = true;
    this.#socket.send(END, () => done());
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearInterval(this.#pinger);
    // A closing handshake lets what is still on its way arrive, where a reset might discard it.
    if (this.writableFinished && !error) this.#socket.close(1000);
    else this.#socket.terminate();
    this.#socket.resume();
    done(error);
  }

  #receive(data: Buffer, isBinary: boolean): void {
    if (this.#hasPeerEnded || this.destroyed) return;
    if (isBinary) {
      if (!this.push(data)) this.#socket.pause();
    } else if (data.toString() === END) {
      this.#hasPeerEnded = true;
      this.push(null);
      this.#socket.resume();
    }
  }

  #dropWriter(): void {
    if (!this.#hasEnded) this.destroy();
  }

  /** Both sides ping, so one that has stopped reading is still heard. It cannot itself judge silence meanwhile. */
  #ping(): void {
    if (!this.#socket.isPaused && ++this.#silentPings > MAX_SILENT_PINGS)
      this.destroy(lost("it fell silent"));
    else if (this.#socket.readyState === WebSocket.OPEN) this.#socket.ping();
  }
}

function lost(reason: string): Error {
  return codedError("ECONNRESET", `The tunnel was lost: ${reason}.`);
}

const acceptor = new WebSocketServer({ ...OPTIONS, noServer: true, clientTracking: false });

/** Undefined if the handshake was malformed, which has then been answered, or if the client has left. */
export function acceptWebSocket(request: IncomingMessage, socket: Duplex): Duplex | undefined {
  let stream: Duplex | undefined;
  acceptor.handleUpgrade(request, socket, Buffer.alloc(0), (accepted) => {
    stream = new WebSocketStream(accepted);
  });
  return stream;
}

/** Gives the stream, or the server's answer if that is anything but an upgrade. Redirects are not followed. */
export function openWebSocket(
  url: string,
  options: ClientRequestArgs & { handshakeTimeout: number },
): Promise<{ stream: Duplex } | { refusal: IncomingMessage }> {
  return new Promise((resolve, reject) => {
    const socket = new WebSocket(url, { ...options, ...OPTIONS });
    socket.on("error", reject);
    socket.on("unexpected-response", (_request, refusal) => resolve({ refusal }));
    socket.on("open", () => resolve({ stream: new WebSocketStream(socket) }));
  });
}
