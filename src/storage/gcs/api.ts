// Calls to Cloud Storage's JSON API.
import { type Agent, type IncomingHttpHeaders, request as plainRequest } from "node:http";
import { request as secureRequest } from "node:https";
import { text } from "node:stream/consumers";
import * as z from "zod";
import { tryParseJson } from "../../base/json.ts";
import { failure } from "../../protocol/failure.ts";
import type { GcpLogin } from "../../providers/store-logins.ts";
import { agentFor, httpUrl } from "../connections.ts";
import type { DriverContext } from "../driver.ts";
import { refused, unanswered } from "../errors.ts";
import { type Body, Requests } from "../requests.ts";

const OVERRIDE = "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE";
const LOG_IN = "Run `gcloud auth application-default login`.";

export interface Message {
  method: string;
  url: URL;
  headers?: Record<string, string | number>;
  json?: object;
  /** Sent one after the other. */
  body?: Body[];
  /** Instead of the user's. Null: none. */
  token?: string | null;
}

export interface Reply {
  status: number;
  headers: IncomingHttpHeaders;
  json: unknown;
}

const errorSchema = z.union([
  z
    .object({
      error: z.object({ message: z.string(), errors: z.array(z.object({ reason: z.string() })).optional() }),
    })
    .transform(({ error }) => ({ code: error.errors?.[0]?.reason ?? "", words: error.message })),
  z
    .object({ error: z.string(), error_description: z.string().default("") })
    .transform((reply) => ({ code: reply.error, words: reply.error_description })),
]);

export class GcsApi {
  readonly context: DriverContext;
  readonly login: GcpLogin | undefined;
  readonly requests: Requests;
  /** Null: Google's. */
  readonly endpoint: string | null;
  /** The bucket's path in the API. */
  readonly bucket: string;
  readonly #agents = new Map<string, Agent>();

  constructor(context: DriverContext, login: GcpLogin | undefined) {
    const override = process.env[OVERRIDE];
    this.context = context;
    this.login = login;
    this.requests = new Requests(context, (error) => unanswered(context.bucket, error));
    this.endpoint = override ? httpUrl(override, OVERRIDE).href.replace(/\/?$/, "/") : null;
    this.bucket = `b/${encodeURIComponent(context.bucket.name)}`;
  }

  url(path: string, query: Record<string, string | undefined> = {}): URL {
    const url = new URL(path, this.endpoint ?? "https://storage.googleapis.com/storage/v1/");
    for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
    return url;
  }

  objectUrl(key: string, query?: Record<string, string | undefined>): URL {
    return this.url(`${this.bucket}/o/${encodeURIComponent(key)}`, query);
  }

  uploadUrl(uploadType: string): URL {
    return this.url(`../../upload/storage/v1/${this.bucket}/o`, { uploadType });
  }

  call(message: Message): Promise<Reply> {
    return this.requests.run((signal) => this.exchange(message, signal));
  }

  async read<T>(message: Message, schema: z.ZodType<T>): Promise<T> {
    const parsed = schema.safeParse((await this.call(message)).json);
    if (parsed.success) return parsed.data;
    throw failure("unrecognized", "Cloud Storage gave an answer that Aloft does not understand.", {
      detail: z.prettifyError(parsed.error),
      next: `Check ${OVERRIDE} and your proxy, if you have them.`,
    });
  }

  /** One try. Throws for a refusal. */
  async exchange(message: Message, signal: AbortSignal): Promise<Reply> {
    const token = message.token === undefined ? (await this.login?.token(false))?.token : message.token;
    const reply = await this.#transfer(message, token, signal);
    if (reply.status < 300 || reply.status === 308) return reply;
    const reason = errorSchema.safeParse(reply.json).data ?? { code: "", words: "" };
    throw refused(this.context.bucket, { status: reply.status, ...reason }, LOG_IN);
  }

  close(): void {
    for (const agent of this.#agents.values()) agent.destroy();
  }

  #transfer(message: Message, token: string | null | undefined, signal: AbortSignal): Promise<Reply> {
    const { method, url, json, body = [Buffer.from(json ? JSON.stringify(json) : "")] } = message;
    const agent = this.#agents.get(url.origin) ?? agentFor(url);
    this.#agents.set(url.origin, agent);
    const headers = {
      "user-agent": "aloft",
      ...(method !== "GET" && body.every(Buffer.isBuffer) && { "content-length": sizeOf(body) }),
      ...(json && { "content-type": "application/json" }),
      ...(token && { authorization: `Bearer ${token}` }),
      ...message.headers,
    };
    const request = url.protocol === "https:" ? secureRequest : plainRequest;
    return new Promise((resolve, reject) => {
      const sent = request(url, { method, headers, agent, signal }, (response) => {
        const head = { status: response.statusCode ?? 0, headers: response.headers };
        text(response).then((content) => resolve({ ...head, json: tryParseJson(content) }), reject);
      });
      const writeFrom = (index: number): void => {
        const part = body[index];
        if (!part) return void sent.end();
        if (!Buffer.isBuffer(part))
          return void part.on("end", () => writeFrom(index + 1)).pipe(sent, { end: false });
        if (part.length > 0) sent.write(part);
        writeFrom(index + 1);
      };
      sent.on("error", reject);
      writeFrom(0);
    });
  }
}

export const sizeOf = (buffers: Buffer[]) => buffers.reduce((total, { length }) => total + length, 0);
