// A cluster that `api deploy` made holds the only record of another server's machines.
import { SERVER_LABEL } from "../base/hosted-server.ts";
import { plural } from "../base/words.ts";
import { AloftError, failure, summarize } from "../protocol/failure.ts";
import type { ClusterRecord } from "../state/records.ts";
import type { Autostop } from "../task/types.ts";
import type { Turn } from "./turn.ts";

const hostsServer = ({ fleet }: ClusterRecord) => fleet?.resources.labels[SERVER_LABEL] !== undefined;

export function refuseAutostopOfServer(cluster: ClusterRecord, autostop: Autostop | null): void {
  if (!autostop || !hostsServer(cluster)) return;
  throw failure("conflict", `Cluster ${cluster.name} hosts an Aloft server, which must stay up while idle.`, {
    next: `\`aloft down ${cluster.name}\` removes it once it has no machines left.`,
  });
}

/** With `purge`, the removal goes ahead after a warning. */
export async function guardHostedServer(turn: Turn, { purge }: { purge: boolean }): Promise<void> {
  const { cluster, name } = turn;
  if (!hostsServer(cluster) || !cluster.everUp || cluster.status === "TERMINATING") return;
  const risk = await riskOfRemoval(turn);
  if (!risk) return;
  const message = `Cluster ${name} hosts an Aloft server${risk.reason}.`;
  if (purge) return turn.warn(`${message} Whatever that server launched is left running, and on no record.`);
  throw failure("conflict", `${message} Whatever it launched would be forgotten with it, and run on.`, {
    code: "server_in_use",
    detail: risk.detail,
    next: `${risk.next} \`aloft down --purge ${name}\` removes it regardless.`,
  });
}

async function riskOfRemoval(turn: Turn): Promise<{ reason: string; detail?: string; next: string } | null> {
  if (turn.cluster.status === "STOPPED") {
    return {
      reason: ", which cannot be asked while it is stopped",
      next: `Run \`aloft start ${turn.name}\`.`,
    };
  }
  try {
    const { holdings } = await turn.call(0, "hostedServer", {});
    const held = Object.entries(holdings ?? {}).filter(([, count]) => count > 0);
    if (held.length === 0) return null;
    const counts = held.map(([kind, count]) => plural(count, kind.replace("_", " ").replace(/s$/, "")));
    return {
      reason: `, which has ${counts.join(", ")}`,
      next: "Log in to it, and end or remove those first.",
    };
  } catch (error) {
    turn.signal.throwIfAborted();
    if (!(error instanceof AloftError)) throw error;
    const next = "Try again when it is back, or make sure that it has no machines.";
    return { reason: ", which cannot be asked what it has", detail: summarize(error.failure), next };
  }
}
