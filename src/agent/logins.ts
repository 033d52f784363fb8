// Each SSH connection is served by a process of its own, so that the idle agent stays small.
import { type ChildProcess, fork } from "node:child_process";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { ignore } from "../base/async.ts";
import { MARK_VARIABLE } from "./processes.ts";
import type { ThisNode } from "./this-node.ts";
import type { Usage } from "./usage.ts";

/** What a session tells the agent: that its client has shown the key, or how many terminals it has open. */
export type SessionNews = "authenticated" | number;

/** A login from the user's machine, through the server. Resolves when it has ended. */
export function acceptLogin(
  node: ThisNode,
  usage: Usage,
  stream: Duplex,
  { isVouchedFor = false } = {},
): Promise<void> {
  const session = startSession(node, usage, isVouchedFor ? "vouched-session" : "ssh-session", [
    "pipe",
    "pipe",
  ]);
  const { stdin, stdout } = session;
  if (stdin && stdout) {
    stream.pipe(stdin.on("error", ignore));
    stream.once("close", () => {
      stdin.end();
      stdout.resume();
    });
    stdout.pipe(stream, { end: false });
  }
  return new Promise((resolve, reject) => {
    session.once("error", reject).once("close", () => resolve());
  });
}

/** A login from a node of the cluster. Resolves when it has shown the key, or has ended without. */
export async function acceptRankLogin(node: ThisNode, usage: Usage, socket: Socket): Promise<void> {
  const session = startSession(node, usage, "rank-session", [socket, "ignore"]);
  // The session has its own copy, and must be the only one to read from it or keep it open.
  socket.destroy();
  await new Promise((resolve, reject) => {
    session.once("error", reject).once("exit", resolve).once("message", resolve);
  });
}

function startSession(
  node: ThisNode,
  usage: Usage,
  command: string,
  inputAndOutput: ("pipe" | "ignore" | Socket)[],
): ChildProcess {
  const session = fork(process.argv[1] ?? "", [command, node.layout.home], {
    env: { ...process.env, [MARK_VARIABLE]: node.mark("login") },
    detached: true,
    stdio: [...inputAndOutput, "inherit", "ipc"],
  });
  let terminals = 0;
  const count = (open: number) => {
    if (open !== terminals) usage.add("terminals", open - terminals);
    terminals = open;
  };
  session.on("message", (news: SessionNews) => typeof news === "number" && count(news));
  return session.once("close", () => count(0));
}
