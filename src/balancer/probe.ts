// One readiness probe, by the route that traffic takes.

import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { ignore } from "../base/async.ts";
import { MAX_TIMEOUT_MS } from "../base/clock.ts";
import { errorMessage } from "../base/errors.ts";
import { plural } from "../base/words.ts";
import { AloftError, summarize } from "../protocol/failure.ts";
import type { Connections } from "./connections.ts";
import type { Backend } from "./contract.ts";
import type { Route } from "./route.ts";

export interface Verdict {
  /** Only `down` shows that the program has gone. `unreachable` tells nothing about it. */
  outcome: "ready" | "unready" | "silent" | "down" | "unreachable";
  reason: string | null;
}

export function explain(error: unknown): string {
  return error instanceof AloftError ? summarize(error.failure) : errorMessage(error);
}

/** It opens a connection of its own, which also shows that the replica still accepts them. Aborting `stop` ends it. */
export async function runProbe(
  route: Route,
  connections: Connections,
  { probe, port }: Backend,
  stop: AbortController,
): Promise<Verdict> {
  const { signal } = stop;
  const method = probe.postData === null ? "GET" : "POST";
  // A query may hold a key.
  const name = `${method} ${probe.path.split("?")[0]}`;
  let isLate = false;
  const giveUp = () => {
    isLate = true;
    stop.abort();
  };
  const timer = setTimeout(giveUp, Math.min(probe.timeoutSeconds * 1000, MAX_TIMEOUT_MS));
  signal.addEventListener("abort", () => clearTimeout(timer));
  try {
    const connection = await connections.open(signal);
    signal.addEventListener("abort", () => connection.destroy());
    const body = probe.postData === null ? undefined : Buffer.from(probe.postData);
    const outgoing = connection.request(method, probe.path.replace(/[^!-~]+/g, encodeURI), {
      host: `localhost:${port}`,
      "user-agent": "aloft-probe",
      ...(body && { "content-type": "application/json", "content-length": body.length }),
      ...probe.headers,
      connection: "close",
    });
    outgoing.on("error", ignore).on("close", () => stop.abort());
    const [reply] = (await once(outgoing.end(body), "response", { signal })) as [IncomingMessage];
    reply.resume();
    if (reply.statusCode === 200) return { outcome: "ready", reason: null };
    return { outcome: "unready", reason: `${name} was answered with ${reply.statusCode}, not 200.` };
  } catch (error) {
    stop.abort();
    const noAnswer = `no answer in ${plural(probe.timeoutSeconds, "second")}.`;
    const isRefused = error instanceof AloftError && error.failure.code === "port_closed";
    if (!isRefused && (await route.reachesNode?.()) === false) {
      const cause = isLate ? `It gave ${noAnswer}` : explain(error);
      return { outcome: "unreachable", reason: `The node cannot be reached. ${cause}` };
    }
    if (isLate) return { outcome: "silent", reason: `${name} got ${noAnswer}` };
    return { outcome: "down", reason: `${name} failed: ${explain(error)}` };
  }
}
