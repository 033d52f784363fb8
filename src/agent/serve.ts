// The agent as a process: one for each node, alive for as long as the node's folder is.
import { existsSync, writeSync } from "node:fs";
import { createServer } from "node:net";
import { setTimeout } from "node:timers/promises";
import { dropAllocatorSettings } from "../base/allocator.ts";
import { ignore } from "../base/async.ts";
import { BUILD } from "../base/build.ts";
import { writeAtomically } from "../base/files.ts";
import { tryLock } from "../base/lock.ts";
import { releaseMemoryWhenQuiet } from "../base/memory.ts";
import { listenOnSocket, tryConnect } from "../base/sockets.ts";
import { Agent } from "./agent.ts";
import { keepClaimsFresh } from "./host/ledger.ts";
import { endNodeProcesses } from "./host/nodes.ts";
import { serverKeeper } from "./hosted-server.ts";
import { agentSocket, type NodeLayout, nodeLayout } from "./node-folder.ts";
import { ThisNode } from "./this-node.ts";

const FOLDER_CHECK_MS = 1000;
const CLAIM_REFRESH_MS = 3_600_000;
const RIVAL_TIMEOUT_MS = 60_000;

export async function serveNode(home: string): Promise<void> {
  dropAllocatorSettings();
  // A line that a full disk has no room for must not end the agent.
  process.stderr.on("error", ignore);
  const layout = nodeLayout(home);
  const isOurs = await takeCharge(layout);
  if (isOurs) await runAgent(layout);
  try {
    writeSync(1, "ready\n");
  } catch {
    // Whoever started this agent has stopped listening.
  }
  if (!isOurs) process.exit(0);
}

/** False if another agent is serving the node, or nobody should. */
async function takeCharge(layout: NodeLayout): Promise<boolean> {
  const startedAt = performance.now();
  while (existsSync(layout.manifest) && !existsSync(layout.stopped)) {
    if (tryLock(layout.lock)) return true;
    const rival = await tryConnect(agentSocket(layout));
    rival?.destroy();
    if (rival || performance.now() - startedAt > RIVAL_TIMEOUT_MS) break;
    await setTimeout(20);
  }
  return false;
}

async function runAgent(layout: NodeLayout): Promise<void> {
  // An upgrade. Jobs do not depend on this process, and a clean exit tells the keeper to let it go.
  process.on("SIGUSR2", () => process.exit(0));
  const node = new ThisNode(layout.home);
  const agent = node.manifest.hasContainer ? undefined : new Agent(node);
  try {
    writeAtomically(layout.agentRecord, JSON.stringify({ build: BUILD }));
  } catch (error) {
    console.error(new Date(), error); // A full disk is when the user most needs to get in.
  }
  if (!agent) {
    const { runWarden } = await import("./container/warden.ts");
    return runWarden(layout.home);
  }
  await agent.resume();
  const keepServer = serverKeeper(node);
  await listenOnSocket(createServer(agent.serve), agentSocket(layout));
  releaseMemoryWhenQuiet();

  const folderCheck = setInterval(() => {
    if (agent.isRetiring) return;
    node.clock.check();
    if (existsSync(layout.state)) {
      keepServer();
      return agent.notices.checkFile();
    }
    clearInterval(folderCheck);
    // The node is lost, and a lost machine runs nothing.
    void endNodeProcesses(layout.home, 0)
      .catch(ignore)
      .then(() => process.exit(0));
  }, FOLDER_CHECK_MS);
  setInterval(() => {
    try {
      keepClaimsFresh(node.manifest.ledger, layout.home);
    } catch (error) {
      console.error(new Date(), error);
    }
  }, CLAIM_REFRESH_MS);
}
