// On a node that `api deploy` has put a server on, the agent starts it after a crash or a boot.
import { execFile } from "node:child_process";
import { existsSync, renameSync, rmSync, statSync, symlinkSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { promisify } from "node:util";
import { errorMessage } from "../base/errors.ts";
import { homeLayout } from "../base/home.ts";
import { hostedLayout } from "../base/hosted-server.ts";
import { lockHolder } from "../base/lock.ts";
import { connectSocket } from "../base/sockets.ts";
import { failure } from "../protocol/failure.ts";
import type { ThisNode } from "./this-node.ts";

const REST_AFTER_FAILURE_MS = 15_000;
const LONGEST_INSTALL_MS = 120_000;
const TIMEOUT_MS = 90_000;

/** Gives the function to call every second or so. */
export function serverKeeper(node: ThisNode): () => void {
  const layout = hostedLayout(node.layout.home);
  const runningPid = () => lockHolder(homeLayout(layout.home).serverLock);
  // A server with another pid may have been started by a command on the node, and so lack its port.
  let deployedPid: number | undefined;
  let restUntil = 0;
  linkNodejs(layout.node);

  async function start(): Promise<void> {
    restUntil = Infinity;
    try {
      const options = { cwd: "/", env: node.environment("login"), timeout: TIMEOUT_MS };
      await promisify(execFile)(layout.command, ["api", "start", "--deploy"], options);
      deployedPid = runningPid();
      restUntil = 0;
    } catch (error) {
      console.error(new Date(), errorMessage(error));
      restUntil = performance.now() + REST_AFTER_FAILURE_MS;
    }
  }

  return () => {
    if (performance.now() < restUntil || !existsSync(layout.current)) return;
    if (deployedPid !== undefined && runningPid() === deployedPid) return;
    const installStartedAt = statSync(layout.installing, { throwIfNoEntry: false })?.mtimeMs ?? 0;
    if (Math.abs(Date.now() - installStartedAt) > LONGEST_INSTALL_MS) void start();
  };
}

function linkNodejs(link: string): void {
  try {
    rmSync(`${link}.new`, { force: true });
    symlinkSync(process.execPath, `${link}.new`);
    renameSync(`${link}.new`, link);
  } catch (error) {
    console.error(new Date(), error); // A full disk is when the user most needs the agent.
  }
}

/** Null if no server has ever run here. */
export async function hostedHoldings(node: ThisNode): Promise<Record<string, number> | null> {
  const { home, current } = hostedLayout(node.layout.home);
  if (!existsSync(current)) return null;
  const [{ get }, { json }] = await Promise.all([import("node:http"), import("node:stream/consumers")]);
  try {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const createConnection = () => connectSocket(homeLayout(home).socket);
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      get({ path: "/api/holdings", createConnection, signal }, resolve).on("error", reject);
    });
    const body = await json(response);
    if (response.statusCode !== 200) throw new Error(`It answered with status ${response.statusCode}.`);
    return body as Record<string, number>;
  } catch (error) {
    throw failure("system", "The server on the node does not answer.", { detail: errorMessage(error) });
  }
}
