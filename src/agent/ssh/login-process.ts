// The process that serves one SSH connection: the other side of ../logins.ts.
import { Socket } from "node:net";
import { ignore } from "../../base/async.ts";
import { stepIdSchema } from "../../protocol/agent.ts";
import { failure } from "../../protocol/failure.ts";
import { joinStreams } from "../../transport/child-stream.ts";
import type { SessionNews } from "../logins.ts";
import { ThisNode } from "../this-node.ts";
import { pathWithWrappers } from "./ranks/layout.ts";
import { serveSsh } from "./server.ts";

export async function serveUser(home: string, isVouchedFor: boolean): Promise<void> {
  const node = new ThisNode(home);
  const keys = node.settings.current.membership?.ssh;
  if (!keys) throw notJoined();
  const stream = joinStreams(process.stdin, process.stdout);
  process.stdin.once("end", () => stream.push(null));
  await serveSsh(stream, { ...keys, ...optionsOf(node), isVouchedFor });
}

export async function serveRank(home: string): Promise<void> {
  const node = new ThisNode(home);
  const key = node.settings.current.membership?.ranks?.key;
  if (!key) throw notJoined();
  await serveSsh(new Socket({ fd: 0 }), {
    ...optionsOf(node),
    hostKey: key.privateKey,
    authorizedKey: key.publicKey,
    onAuthenticated: () => tell("authenticated"),
    endsAbandonedCommands: true,
    // What a job starts on another node is still that job's, and is ended when it is cancelled.
    markFor(callersMark) {
      const step = stepIdSchema.safeParse(callersMark.split("/")[1]).data;
      return node.mark(step ?? "login");
    },
  });
}

function optionsOf(node: ThisNode) {
  const env = node.environment("login");
  return {
    home: node.layout.home,
    // Editors start $SHELL, which a container does not set.
    env: { SHELL: "/bin/bash", ...env, PATH: pathWithWrappers(node.layout, env.PATH ?? "") },
    wrap: (argv: string[]) => node.withMounts(argv),
    builtInSftp: [process.execPath, process.argv[1] ?? "", "sftp-server"],
    onTerminals: tell,
  };
}

/** The agent may have been replaced since it started this process. */
function tell(news: SessionNews): void {
  if (process.connected) process.send?.(news, ignore);
}

function notJoined() {
  return failure("conflict", "The node has not joined its cluster yet.");
}
