// One request, from its arrival to the end of its response, over as many tries as are safe.

import type { ClientRequest, IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { ignore } from "../base/async.ts";
import { MAX_TIMEOUT_MS } from "../base/clock.ts";
import { splice } from "../base/splice.ts";
import { plural } from "../base/words.ts";
import type { Connection } from "./connections.ts";
import type { Front } from "./contract.ts";
import { hasBody, headersForClient, headersForReplica, headOf, pairsOf, sendHeadersNow } from "./headers.ts";
import { MAX_DELIVERIES, MAX_TRIES, MAX_WAITING } from "./limits.ts";
import { explain } from "./probe.ts";
import { type Refusal, refuse } from "./refusals.ts";
import type { Replica } from "./replica.ts";
import { RequestBody } from "./request-body.ts";
import type { Roster, Waiter } from "./roster.ts";

const IDEMPOTENT = new Set(["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"]);
const UNDECIDED_PAUSE_MS = 100;

export interface Surroundings {
  readonly roster: Roster;
  readonly front: Front;
  ended(exchange: Exchange): void;
}

export class Exchange implements Waiter {
  readonly #request: IncomingMessage;
  readonly #response: ServerResponse;
  readonly #around: Surroundings;
  readonly #isUpgrade: boolean;
  readonly #isRepeatable: boolean;
  readonly #headers: string[];
  readonly #body: RequestBody | undefined;
  #replica: Replica | undefined;
  #dialling: AbortController | undefined;
  #outgoing: ClientRequest | undefined;
  #reply: IncomingMessage | undefined;
  #holdTimer: NodeJS.Timeout | undefined;
  #tries = 0;
  #deliveries = 0;
  #silentSeconds = 0;
  #hasContinued = false;
  #isSpliced = false;
  #isOver = false;

  constructor(request: IncomingMessage, response: ServerResponse, isUpgrade: boolean, around: Surroundings) {
    this.#request = request;
    this.#response = response;
    this.#around = around;
    this.#isUpgrade = isUpgrade;
    this.#isRepeatable = IDEMPOTENT.has(request.method ?? "") || !!request.headers["idempotency-key"];
    this.#headers = headersForReplica(request, around.front.tokenHash !== null, isUpgrade);
    if (hasBody(request)) this.#body = new RequestBody(request, () => this.#progressed());
    response.on("close", () => this.#finish());
  }

  seekReplica(): void {
    const { roster, front } = this.#around;
    const replica = roster.claim();
    if (replica) {
      this.sendTo(replica);
    } else if (roster.waiting.size >= MAX_WAITING) {
      this.#fail("too_many_waiting", `No replica is ready, and ${MAX_WAITING} requests are waiting already.`);
    } else {
      roster.enqueue(this);
      this.#holdFor(Math.min(front.holdSeconds * 1000, MAX_TIMEOUT_MS));
    }
  }

  sendTo(replica: Replica): void {
    clearTimeout(this.#holdTimer);
    this.#replica = replica;
    this.#tries++;
    this.#progressed();
    const idle = replica.connections.takeIdle(this.#isRepeatable);
    if (idle) this.#send(replica, idle);
    else void this.#dial(replica);
  }

  /** Call it once a second. */
  tick(): void {
    const limit = this.#around.front.streamTimeoutSeconds;
    if (!this.#replica || this.#isSpliced || this.#silentSeconds++ < limit) return;
    const span = `for ${plural(limit, "second")}. The limit is load_balancer.stream_timeout_seconds.`;
    const { id } = this.#replica.backend;
    if (this.#dialling) {
      this.#fail("replica_timeout", `Replica ${id} took no connection ${span}`);
    } else if (this.#body?.isAwaited && !this.#reply) {
      this.#response.shouldKeepAlive = false;
      this.#fail("request_timeout", `No more of the request's body came ${span}`);
    } else {
      this.#fail("replica_timeout", `Replica ${id} sent nothing ${span}`);
    }
  }

  /** Ends it so that the client cannot take what it has for a whole response. */
  cut(): void {
    const { socket } = this.#request;
    const endsByClosing = !this.#response.useChunkedEncodingByDefault && !("encrypted" in socket);
    this.#finish();
    if (endsByClosing && !socket.destroyed) socket.resetAndDestroy();
    else socket.destroy();
  }

  #progressed(): void {
    this.#silentSeconds = 0;
  }

  #holdFor(ms: number): void {
    this.#holdTimer = setTimeout(() => {
      const { roster, front } = this.#around;
      if (roster.isUndecided && this.#silentSeconds < front.streamTimeoutSeconds) {
        this.#silentSeconds += UNDECIDED_PAUSE_MS / 1000;
        this.#holdFor(UNDECIDED_PAUSE_MS);
      } else {
        const message = `No replica became ready in ${plural(front.holdSeconds, "second")}.`;
        this.#fail("no_ready_replica", `${message} \`aloft serve status\` says why.`);
      }
    }, ms);
  }

  async #dial(replica: Replica): Promise<void> {
    const dialling = new AbortController();
    this.#dialling = dialling;
    try {
      const connection = await replica.connections.open(dialling.signal);
      this.#dialling = undefined;
      if (this.#isOver) connection.destroy();
      else this.#send(replica, connection);
    } catch (error) {
      if (this.#isOver) return;
      void replica.doubt();
      this.#letGo();
      this.#tryAgain(`Replica ${replica.backend.id} could not be reached: ${explain(error)}`);
    }
  }

  #send(replica: Replica, connection: Connection): void {
    let outgoing: ClientRequest;
    try {
      outgoing = connection.request(this.#request.method, this.#request.url, this.#headers);
    } catch (error) {
      connection.destroy();
      this.#fail("bad_request", `The request cannot be passed on: ${explain(error)}`);
      return;
    }
    this.#outgoing = outgoing;
    outgoing.on("error", (error) => {
      if (this.#outgoing === outgoing) void this.#broke(replica, connection, error);
    });
    outgoing.on("response", (reply) => this.#relay(replica, reply));
    outgoing.on("information", () => this.#progressed());
    if (this.#request.headers.expect) outgoing.on("continue", () => this.#continue());
    if (this.#isUpgrade) outgoing.on("upgrade", (reply, stream, head) => this.#splice(reply, stream, head));
    else outgoing.on("close", () => this.#closedUnanswered(outgoing));
    if (this.#body) this.#body.sendTo(outgoing);
    else outgoing.end();
  }

  /** Node says nothing else when a replica switches protocols unasked. */
  #closedUnanswered(outgoing: ClientRequest): void {
    if (this.#outgoing !== outgoing || this.#reply) return;
    this.#fail("replica_failed", "The replica closed the connection without a response.");
  }

  #continue(): void {
    if (!this.#hasContinued && this.#request.httpVersion !== "1.0") this.#response.writeContinue();
    this.#hasContinued = true;
  }

  async #broke(replica: Replica, connection: Connection, error: unknown): Promise<void> {
    if (this.#reply?.complete) {
      this.#body?.discard();
      return;
    }
    const verdict = replica.doubt();
    if (this.#reply) return this.cut();
    const fate = connection.fateOf(this.#body?.leftInOnePiece ?? true);
    this.#letGo();
    const problem = `The connection to replica ${replica.backend.id} broke before it answered (${explain(error)}).`;
    // The system resets a dead process's connection if it left bytes unread. A live one may reset as it likes.
    const isSafe =
      this.#isRepeatable || fate === "unread" || (fate === "reset" && (await verdict).outcome === "down");
    if (this.#isOver) return;
    if (fate !== "unread") this.#deliveries++;
    if (isSafe) return this.#tryAgain(problem);
    const advice = "Send an Idempotency-Key header with requests that are safe to repeat.";
    this.#fail(
      "replica_failed",
      `${problem} It may have acted on the request, so no other was tried. ${advice}`,
    );
  }

  #tryAgain(problem: string): void {
    if (this.#body?.canBeSentAgain === false) {
      this.#fail("replica_failed", `${problem} The request's body was too large to keep for another try.`);
    } else if (this.#deliveries >= MAX_DELIVERIES || this.#tries >= MAX_TRIES) {
      this.#fail("replica_failed", `${problem} That was the last of ${this.#tries} tries.`);
    } else {
      this.seekReplica();
    }
  }

  #relay(replica: Replica, reply: IncomingMessage): void {
    const response = this.#response;
    const { statusCode = 0, headers } = reply;
    this.#reply = reply;
    this.#body?.dropCopy();
    this.#progressed();
    const isBodiless = this.#request.method === "HEAD" || statusCode === 204 || statusCode === 304;
    const endsInChunks = /chunked$/i.test(headers["transfer-encoding"] ?? "");
    const isFramed = isBodiless || endsInChunks || "content-length" in headers;
    // Where only the close marks the end, a last chunk of ours would vouch for what nobody knows to be whole.
    if (!isFramed) response.useChunkedEncodingByDefault = false;
    try {
      if (statusCode === 101) throw new Error("It switched protocols without naming one.");
      const isChunked = response.useChunkedEncodingByDefault && !isBodiless;
      response.writeHead(statusCode, reply.statusMessage, headersForClient(reply, isChunked));
    } catch (error) {
      this.#fail(
        "replica_failed",
        `Replica ${replica.backend.id} gave an invalid response: ${explain(error)}`,
      );
      return;
    }
    reply.on("error", () => {
      if (this.#isOver) return;
      void replica.doubt();
      this.cut();
    });
    // By then Node has parsed all that came with the headers, and it can leave in one piece.
    process.nextTick(() => this.#relayBody(reply));
  }

  #relayBody(reply: IncomingMessage): void {
    const response = this.#response;
    if (this.#isOver) return;
    const end = (last?: Buffer) => {
      if (this.#isOver) return;
      if (reply.rawTrailers.length > 0) response.addTrailers(pairsOf(reply.rawTrailers));
      response.end(last);
    };
    if (reply.complete) {
      end(reply.read() ?? undefined);
      reply.resume();
      return;
    }
    if (reply.readableLength === 0) sendHeadersNow(response);
    response.on("drain", () => reply.resume());
    reply.on("end", end).on("data", (chunk) => {
      this.#progressed();
      if (!response.write(chunk)) reply.pause();
    });
  }

  #splice(reply: IncomingMessage, stream: Duplex, head: Buffer): void {
    const { socket } = this.#request;
    this.#isSpliced = true;
    this.#outgoing = undefined;
    socket.write(Buffer.concat([headOf(`HTTP/1.1 101 ${reply.statusMessage}`, reply.rawHeaders), head]));
    socket.emit("spliced");
    // Neither side may hold the other open once it has left.
    for (const side of [socket, stream]) side.on("finish", () => side.destroy());
    socket.on("close", () => stream.destroy());
    void splice(socket, stream);
  }

  #fail(code: Refusal, message: string): void {
    if (this.#response.headersSent) {
      this.cut();
    } else {
      this.#finish();
      refuse(this.#response, code, message);
    }
  }

  /** Ends the try under way, which cancels it at the replica. */
  #letGo(): void {
    const outgoing = this.#outgoing;
    this.#outgoing = undefined;
    this.#dialling?.abort();
    this.#dialling = undefined;
    this.#body?.hold();
    if (outgoing && !(this.#reply?.readableEnded && outgoing.writableEnded))
      outgoing.on("error", ignore).destroy();
    if (this.#replica) this.#around.roster.release(this.#replica);
    this.#replica = undefined;
  }

  #finish(): void {
    if (this.#isOver) return;
    this.#isOver = true;
    clearTimeout(this.#holdTimer);
    this.#around.roster.waiting.delete(this);
    this.#letGo();
    this.#body?.discard();
    this.#around.ended(this);
  }
}
