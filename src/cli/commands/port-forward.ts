import { HOUR_MS } from "../../base/times.ts";
import type { ForwardedPort, PortRequest } from "../../client/port-forward.ts";
import type { Failure } from "../../protocol/failure.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";

export async function portForward(ui: Ui, [cluster = "", ...words]: string[]): Promise<number> {
  if (cluster === "") throw usageError("The name of a cluster cannot be empty.");
  const forward = await connect().portForward(cluster, words.map(parsePorts), {
    onConnection: problemReporter(ui),
  });
  const interrupted = new Promise((resolve) => process.once("SIGINT", resolve));
  // Direct ports have no listener to keep the process alive, and a script expects the same of every provider.
  setInterval(() => {}, HOUR_MS);

  const ports = forward.ports.map(({ local, remote, direct }) => ({
    address: "127.0.0.1",
    local_port: local,
    remote_port: remote,
    direct,
  }));
  ui.report({ cluster_name: cluster, ports }, () => forward.ports.map(describe));
  ui.say("Press Ctrl-C to stop.");

  await Promise.race([forward.closed, interrupted]);
  return EXIT.interrupted;
}

function parsePorts(word: string): PortRequest {
  const [, local, remote] = /^(?:(\d*):)?(\d+)$/.exec(word) ?? [];
  if (remote === undefined) {
    throw usageError(
      `${JSON.stringify(word)} does not name a port.`,
      "Give PORT, LOCAL:REMOTE, or :REMOTE for any free local port.",
    );
  }
  return { remote: Number(remote), local: Number(local ?? remote) };
}

/** It begins as kubectl's line does, which scripts read the port from. */
function describe({ local, remote, direct }: ForwardedPort): string {
  const line = `Forwarding from 127.0.0.1:${local} -> ${remote}`;
  return direct ? `${line} (directly: the node shares this machine's ports)` : line;
}

/** A browser opens many connections, so a port's problem is told once, and again only after it has worked. */
function problemReporter(ui: Ui) {
  const lastTold = new Map<ForwardedPort, string | undefined>();
  return (port: ForwardedPort, problem: Failure | null) => {
    if (problem && problem.message !== lastTold.get(port)) ui.showFailure(problem, "Connection dropped");
    lastTold.set(port, problem?.message);
  };
}
