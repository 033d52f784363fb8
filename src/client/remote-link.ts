// The way to a team's server. It is a bundle of its own, as TLS and proxies are slow to load.
import http, { type ClientRequest, type IncomingMessage } from "node:http";
import https from "node:https";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { TLSSocket } from "node:tls";
import { HttpsProxyAgent } from "https-proxy-agent";
import { errorCode } from "../base/errors.ts";
import { proxyVariableFor } from "../base/proxy-variables.ts";
import { withOwnFiles } from "../config/own-files.ts";
import { API_VERSION, API_VERSION_HEADER } from "../protocol/api.ts";
import { AloftError, type Failure, failure } from "../protocol/failure.ts";
import { ANSWER_LOST } from "../protocol/replicas.ts";
import type { ConfigSubmission } from "../protocol/submission.ts";
import { type Call, isDropped, type Link, pathWithQuery, readAll } from "./link.ts";
import type { Login } from "./login.ts";
import { explainAnswer, explainNetworkError, otherApiVersion, outcomeUnknown } from "./remote-failures.ts";

export interface RemoteOptions {
  /** How long a server that is down, busy or restarting is waited for. */
  patienceMs?: number;
  /** After this much silence, a connection that only reads is taken for dead and made anew. */
  silenceMs?: number;
  /** Told once for each call that has had to wait for the server a while. */
  onWaiting?: (reason: Failure) => void;
}

const PATIENCE_MS = 90_000;
/** An address that has never answered is more likely wrong than restarting. */
const FIRST_CONTACT_PATIENCE_MS = 4000;
const SILENCE_MS = 25_000;
const CONNECT_TIMEOUT_MS = 10_000;
const TELL_AFTER_MS = 2000;
const FIRST_PAUSE_MS = 100;
const MAX_PAUSE_MS = 3000;
const TCP_KEEP_ALIVE_MS = 15_000;
/** An idle connection is closed before anything on the way drops it without a word. */
const POOL = { keepAlive: true, timeout: 4000 };
const PASSING_CODES = ["ECONNREFUSED", "EAI_AGAIN", "ENETDOWN", "EADDRNOTAVAIL"];

/** A refusal that may pass: the server is busy, or a proxy has lost it for now. */
class NotNow extends Error {
  constructor(
    readonly reason: AloftError,
    readonly retryAfterMs: number,
    /** The call is known not to have been carried out. */
    readonly isUnheard: boolean,
  ) {
    super(reason.message);
  }
}

/** The off switches read no settings, so a broken file must not stand in their way. */
function withSettings({ path, body }: Call, home: string): unknown {
  const { config } = (body ?? {}) as { config?: ConfigSubmission };
  if (!config || /\/(stop|down|autostop)$/.test(path)) return body;
  return { ...(body as object), config: withOwnFiles(config, home) };
}

export class RemoteLink implements Link {
  readonly #home: string;
  readonly #login: Login;
  readonly #options: RemoteOptions;
  readonly #protocol: typeof http | typeof https;
  readonly #agent: http.Agent;
  /** How often each call has met silence. One that is merely slow gets longer each time. */
  readonly #silences = new WeakMap<Call, number>();
  #hasAnswered = false;

  constructor(login: Login, options: RemoteOptions, home: string) {
    this.#home = home;
    this.#login = login;
    this.#options = options;
    this.#protocol = login.endpoint.startsWith("https:") ? https : http;
    const proxy = proxyOf(new URL(login.endpoint));
    this.#agent = proxy ? new HttpsProxyAgent(proxy, POOL) : new this.#protocol.Agent(POOL);
  }

  async respond(call: Call): Promise<IncomingMessage> {
    const body = call.body === undefined ? undefined : JSON.stringify(withSettings(call, this.#home));
    const options = this.#requestOptions(
      call,
      body === undefined ? {} : { "content-type": "application/json" },
    );
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const request = this.#protocol.request(this.#urlOf(call), { ...options, method: call.method });
      this.#watch(request, call);
      request.on("response", resolve).on("error", reject).end(body);
    });
    const isSuccess = (response.statusCode ?? 0) < 300 && !response.headers["content-type"]?.includes("html");
    if (!isSuccess || this.#otherVersion(response)) throw await this.#refusal(response, call);
    this.#hasAnswered = true;
    return response;
  }

  async tunnel(call: Call): Promise<Duplex> {
    const { openWebSocket } = await import("../base/websocket-stream.ts");
    // The server may have to reach the node first.
    const options = { ...this.#requestOptions(call, {}), handshakeTimeout: PATIENCE_MS };
    const finishRequest = (request: ClientRequest) => limitConnecting(request).end();
    const opened = await openWebSocket(this.#urlOf(call), Object.assign(options, { finishRequest }));
    if ("refusal" in opened) throw await this.#refusal(opened.refusal, call);
    this.#hasAnswered = true;
    return opened.stream;
  }

  async persist<T>(call: Call, attempt: () => Promise<T>): Promise<T> {
    const { patienceMs = PATIENCE_MS, onWaiting } = this.#options;
    let failingSince: number | undefined;
    let hasTold = false;
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, MAX_PAUSE_MS)) {
      try {
        return await attempt();
      } catch (error) {
        if (error instanceof AloftError || call.signal?.aborted || (call.waits && isSilence(error)))
          throw error;
        const isRefusal = error instanceof NotNow;
        const reason = isRefusal ? error.reason : explainNetworkError(this.#login.endpoint, error);
        if (!isRefusal && !this.#mayPass(error)) throw reason;

        const isUnheard = isRefusal ? error.isUnheard : PASSING_CODES.includes(errorCode(error) ?? "");
        if (call.once && !isUnheard) throw outcomeUnknown(reason);

        failingSince ??= performance.now();
        const waitMs = Math.max(isRefusal ? error.retryAfterMs : 0, pauseMs * (0.5 + Math.random() / 2));
        const totalMs = performance.now() + waitMs - failingSince;
        const isKnown = isRefusal || isSilence(error) || this.#hasAnswered;
        if (totalMs > Math.min(patienceMs, isKnown ? patienceMs : FIRST_CONTACT_PATIENCE_MS)) throw reason;
        if (isKnown && !hasTold && totalMs > TELL_AFTER_MS) {
          hasTold = true;
          onWaiting?.(reason.failure);
        }
        await sleep(waitMs, undefined, { signal: call.signal });
      }
    }
  }

  /** A name that has been found before is lost only while this machine is between networks. */
  #mayPass(error: unknown): boolean {
    const code = errorCode(error) ?? "";
    return isDropped(error) || PASSING_CODES.includes(code) || (code === "ENOTFOUND" && this.#hasAnswered);
  }

  #urlOf(call: Call): string {
    return this.#login.endpoint + pathWithQuery(call);
  }

  #requestOptions({ signal }: Call, extraHeaders: Record<string, string>) {
    const { token, ca } = this.#login;
    const headers: Record<string, string> = { ...extraHeaders, [API_VERSION_HEADER]: String(API_VERSION) };
    if (token) headers.authorization = `Bearer ${token}`;
    return { agent: this.#agent, headers, ca, signal };
  }

  /** A change is not sent again for being slow. TCP's own keep-alive finds out whether its link is dead. */
  #watch(request: ClientRequest, call: Call): void {
    limitConnecting(request);
    if (call.method !== "GET" || call.endless) return;
    const silences = this.#silences.get(call) ?? 0;
    let response: IncomingMessage | undefined;
    request.once("response", (answer) => {
      response = answer;
    });
    const limitMs = (this.#options.silenceMs ?? SILENCE_MS) * 2 ** silences;
    whenConnected(request, () =>
      request.setTimeout(limitMs, () => {
        this.#silences.set(call, silences + 1);
        (response ?? request).destroy(silence());
      }),
    );
  }

  #otherVersion({ headers }: IncomingMessage): AloftError | undefined {
    const version = Number(headers[API_VERSION_HEADER] ?? API_VERSION);
    return version === API_VERSION ? undefined : otherApiVersion(this.#login.endpoint, version);
  }

  async #refusal(response: IncomingMessage, call: Call): Promise<Error> {
    const body = (await readAll(response)).toString();
    const { statusCode: status = 0, headers } = response;
    const reason = this.#otherVersion(response) ?? explainAnswer(this.#login, response, body);
    // Aloft's own 502 is a provider's or a node's failure, which asking again does not mend.
    const isProxys = reason.failure.code === "no_server";
    if (isProxys && status === 504 && call.waits) return silence();
    if (!isProxys && status !== 429 && status !== 503) return reason;
    const isUnheard = !isProxys && reason.failure.code !== ANSWER_LOST;
    return new NotNow(reason, 1000 * (Number(headers["retry-after"]) || 0), isUnheard);
  }
}

function proxyOf(server: URL): URL | undefined {
  const typed = proxyVariableFor(server);
  if (!typed) return undefined;
  const address = typed.includes("://") ? typed : `http://${typed}`;
  if (/^https?:/.test(address) && URL.canParse(address)) return new URL(address);
  throw failure("invalid_request", "The proxy for Aloft's server is not an http:// or https:// URL.", {
    next: `Correct HTTPS_PROXY or HTTP_PROXY, or add ${server.hostname} to NO_PROXY.`,
  });
}

function whenConnected(request: ClientRequest, then: () => void): void {
  request.once("socket", (socket) => {
    if (!socket.connecting) then();
    else socket.once(socket instanceof TLSSocket ? "secureConnect" : "connect", then);
  });
}

function limitConnecting(request: ClientRequest): ClientRequest {
  const tooLong = () => Object.assign(new Error("connecting timed out"), { code: "ETIMEDOUT" });
  const timer = setTimeout(() => request.destroy(tooLong()), CONNECT_TIMEOUT_MS).unref();
  whenConnected(request, () => {
    clearTimeout(timer);
    request.socket?.setKeepAlive(true, TCP_KEEP_ALIVE_MS);
  });
  return request;
}

function silence(): Error {
  return Object.assign(new Error("the connection fell silent"), { code: "ETIMEDOUT", isSilence: true });
}

function isSilence(error: unknown): boolean {
  return error instanceof Error && "isSilence" in error;
}
