import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { failure } from "../protocol/failure.ts";
import { type Call, type Link, readAll } from "./link.ts";
import type { Login } from "./login.ts";
import type { RemoteOptions } from "./remote-link.ts";
import { SocketLink } from "./socket-link.ts";
import { type Purpose, type TaskBody, type UploadOptions, withUploads } from "./uploads.ts";

export interface ConnectionOptions extends RemoteOptions {
  home: string;
  /** A server over TCP. The home's own is then never used. */
  login?: Login;
  /** Called when the home's server does not answer, or an older one has stepped down. Without it, calls fail instead. */
  startServer?: () => Promise<void>;
}

/** Loaded on use, since commands that only read have no need of it. */
export const newRequestId = async () => (await import("node:crypto")).randomUUID();

/** HTTP to the server. Nearly every route is safe to repeat, so a call that loses its server is sent again. */
export class Connection {
  readonly #options: ConnectionOptions;
  /** Aborts every call. */
  readonly signal: AbortSignal | undefined;
  #link: () => Promise<Link>;

  constructor(options: ConnectionOptions, signal?: AbortSignal) {
    this.#options = options;
    this.signal = signal;
    let link: Promise<Link> | undefined;
    this.#link = () => (link ??= openLink(options));
  }

  get home(): string {
    return this.#options.home;
  }

  /** Undefined for the home's own server. */
  get endpoint(): string | undefined {
    return this.#options.login?.endpoint;
  }

  /** The server is reached over TCP, and so cannot read this machine's files. */
  get isRemote(): boolean {
    return this.endpoint !== undefined;
  }

  /** The same connection, for calls that `signal` aborts. */
  until(signal: AbortSignal): Connection {
    const view = new Connection(this.#options, signal);
    view.#link = this.#link;
    return view;
  }

  async json<Reply>(call: Call): Promise<Reply> {
    const text = (await this.bytes(call)).toString();
    try {
      return JSON.parse(text) as Reply;
    } catch {
      throw failure(
        "unreachable",
        `What answers at ${this.endpoint ?? "the socket"} is not Aloft's server.`,
        {
          code: "not_aloft",
          next: "Check the endpoint's host, port and path with `aloft api info`.",
        },
      );
    }
  }

  /** Posts a body that holds a task, after the files that it names if the server cannot read them itself. */
  async postTask<Reply extends { warnings: string[] }>(
    path: string,
    purpose: Purpose,
    body: TaskBody & { request_id?: string },
    { signal = this.signal, onProgress }: UploadOptions = {},
  ): Promise<Reply> {
    const send = (sent: TaskBody) => this.json<Reply>({ method: "POST", path, body: sent, signal });
    return withUploads(this, purpose, body, send, { signal, onProgress });
  }

  bytes(call: Call): Promise<Buffer> {
    return this.#make(call, async (link, bound) => readAll(await link.respond(bound)));
  }

  stream(call: Call): Promise<IncomingMessage> {
    return this.#make(call, (link, bound) => link.respond(bound));
  }

  /** A byte stream, each direction of which can end alone. */
  tunnel(call: Call): Promise<Duplex> {
    return this.#make(call, (link, bound) => link.tunnel(bound));
  }

  async #make<T>(call: Call, attempt: (link: Link, call: Call) => Promise<T>): Promise<T> {
    const signals = [call.signal, this.signal].filter((signal) => signal !== undefined);
    const bound = { ...call, signal: signals.length > 1 ? AbortSignal.any(signals) : signals[0] };
    const link = await this.#link();
    try {
      return await link.persist(bound, () => {
        bound.signal?.throwIfAborted();
        return attempt(link, bound);
      });
    } catch (error) {
      bound.signal?.throwIfAborted();
      throw error;
    }
  }
}

async function openLink({ home, login, startServer, ...options }: ConnectionOptions): Promise<Link> {
  if (!login) return new SocketLink(home, startServer);
  const { RemoteLink } = await import("./remote-link.ts");
  return new RemoteLink(login, options, home);
}
