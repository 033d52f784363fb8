// A route is declared once. The server, its checks of access and the OpenAPI document are all made from that.
import type { IncomingMessage, ServerResponse } from "node:http";
import type * as z from "zod";
import type { Replies } from "../../protocol/replies.ts";
import type { Role } from "../../protocol/roles.ts";
import type { Spending } from "../spend/budgets.ts";
import type { Visit } from "../visit.ts";

type ParamNames<Path> = Path extends `${string}:${infer Name}/${infer Rest}`
  ? Name | ParamNames<Rest>
  : Path extends `${string}:${infer Name}`
    ? Name
    : never;

export interface Call<Path, Body, Query> {
  visit: Visit;
  params: Record<ParamNames<Path>, string>;
  body: Body;
  query: Query;
  /** Aborts when the client leaves. */
  signal: AbortSignal;
  incoming: IncomingMessage;
  outgoing: ServerResponse;
}

type ReplyName = keyof Replies | `${keyof Replies}[]`;

/** `json` and `lines` name one of `Replies`, with `[]` after it for a list. A `document` is JSON of no such type. */
export type Reply =
  { json: ReplyName; status?: 202 } | { lines: keyof Replies } | "bytes" | "text" | "document" | "tunnel";

type Named<Name> = Name extends `${infer Item}[]` ? Named<Item>[] : Replies[Name & keyof Replies];
type Result<Declared> = Declared extends { json: infer Name } ? Named<Name> : unknown;

export interface Route<
  Path extends string = string,
  Body = unknown,
  Query = unknown,
  Declared extends Reply = Reply,
> {
  /** The operation's public name, such as `listClusters`. */
  id: string;
  method: "GET" | "POST";
  /** Below `/api`. */
  path: Path;
  summary: string;
  /** The least role that may call it. `socket` is for the private socket alone. */
  access: "public" | Role | "socket";
  /** What it gets new machines for, if it does. It then is refused once the caller's budget is spent, or the disk is full. */
  spends?: Spending;
  /** A POST that only reads, or that is one of many parts of a change, stays out of the audit log. */
  isQuiet?: true;
  /** For a `body` that may be larger than the server's usual limit. */
  maxBodyBytes?: number;
  body?: z.ZodType<Body>;
  query?: z.ZodType<Query>;
  reply: Declared;
  /** Gives the value of a `json` reply. For any other, it answers on `outgoing` itself. */
  handle(call: Call<Path, Body, Query>): NoInfer<Result<Declared> | Promise<Result<Declared>>>;
}

export function route<
  Path extends string,
  Body = undefined,
  Query = undefined,
  const Declared extends Reply = Reply,
>(declared: Route<Path, Body, Query, Declared>): Route {
  return declared as unknown as Route;
}
