// One change to several clusters: find them, ask, and run the requests side by side.

import { ifExists } from "../base/errors.ts";
import { plural } from "../base/words.ts";
import type { Client } from "../client/client.ts";
import { failureOf } from "../client/follow-request.ts";
import { collectConfig } from "../config/collect.ts";
import type { Cluster, RequestBodies, RequestInfo, RequestKind, TimelineEvent } from "../protocol/api.ts";
import { AloftError, type Failure, summarize, toFailure } from "../protocol/failure.ts";
import { redactedCommand } from "./arguments.ts";
import { announceRequest, followRequest } from "./attach.ts";
import { connect } from "./connect.ts";
import { EXIT, usageError } from "./exit-codes.ts";
import { someOf } from "./output/format.ts";
import { green } from "./output/text.ts";
import type { Ui } from "./output/ui.ts";
import { confirm } from "./prompt.ts";
import { refreshAliases } from "./refresh-aliases.ts";
import { clusterNotFound, findClusters, isPattern, noMatch } from "./selection.ts";

export interface ChangeFlags {
  all?: boolean;
  allUsers?: boolean;
  yes?: boolean;
  async?: boolean;
  config?: string[];
}

interface Change<Kind extends RequestKind> {
  kind: Kind;
  body: Omit<RequestBodies[Kind], "request_id">;
  /** Such as `Stopping`. */
  doing: string;
  /** Such as `is stopped`. Said when the server reports no result, as when there was nothing to do. */
  done: string;
  reasonToSkip?: (cluster: Cluster) => string | undefined;
}

/** What `-o json` prints for each cluster. */
type Outcome = Pick<RequestInfo, "cluster_name" | "status" | "failure" | "failure_reason"> & {
  request_id: string | null;
};

export async function changeClusters<Kind extends RequestKind>(
  ui: Ui,
  patterns: string[],
  flags: ChangeFlags,
  change: Change<Kind>,
): Promise<number> {
  const aloft = connect();
  // A cluster may outlive its project's folder, and must still be removable from there.
  const config = collectConfig(flags.config ?? [], process.env, ifExists(() => process.cwd()) ?? "/");
  const body = { ...change.body, config, command: redactedCommand(process.argv.slice(2)) };
  ui.interruption.changesNothing();
  const { names, missing } = await select(ui, aloft, patterns, flags, change);
  const outcomes = missing.map((name) => refused(name, clusterNotFound(name)));
  for (const name of missing) ui.showFailure(clusterNotFound(name));
  if (names.length > 0 && !flags.yes) {
    await confirm(ui, `${change.doing} ${plural(names.length, "cluster")}: ${someOf(names)}. Proceed?`);
  }

  const submit = async (name: string) => {
    const accepted = await aloft.submit(change.kind, name, body);
    ui.warn(accepted.warnings);
    if (flags.async) announceRequest(ui, accepted);
    return accepted;
  };
  // Ctrl-C may say that the work goes on only once the server has all of it.
  const submitted = await ui.interruption.submitting("a request", "aloft api status", async () => {
    const all = names.map((name) => ({ name, request: submit(name) }));
    await Promise.allSettled(all.map(({ request }) => request));
    return all;
  });
  const hints = { "See how far it is": "aloft status", "List the requests": "aloft api status" };
  ui.interruption.says("Detached. The work goes on.", hints);

  const withResult = new Set<string>();
  const showResult = (name: string, { type, message, failure }: TimelineEvent) => {
    // A purge ends in a warning that machines may remain, which no word of success must follow.
    if (type === "done" || (type === "warning" && failure)) withResult.add(name);
    if (type === "done") ui.print([green("✓ "), message]);
    return type === "done";
  };
  const finish = async (name: string, accepted: RequestInfo): Promise<Outcome> => {
    if (flags.async) return outcomeOf(accepted);
    const request = await followRequest(ui, aloft, accepted.request_id, {
      prefix: names.length > 1 ? `${name}: ` : "",
      intercept: (event) => showResult(name, event),
    });
    return outcomeOf(request);
  };
  const see = async ({ name, request }: (typeof submitted)[number]) => {
    const outcome = await request
      .then((accepted) => finish(name, accepted))
      .catch((error) => (isAlreadyGone(change.kind, error) ? gone(name) : refused(name, toFailure(error))));
    if (outcome.failure) ui.showFailure(outcome.failure, names.length > 1 ? `Error on ${name}` : "Error");
    else if (!flags.async && !withResult.has(name))
      ui.print([green("✓ "), `Cluster ${name} ${change.done}.`]);
    return outcome;
  };
  outcomes.push(...(await Promise.all(submitted.map(see))));
  await refreshAliases(ui, aloft);
  ui.report(outcomes);
  return outcomes.some(({ failure }) => failure) ? EXIT.failure : EXIT.success;
}

/** `missing` holds the names whose absence is an error. */
async function select<Kind extends RequestKind>(
  ui: Ui,
  aloft: Client,
  patterns: string[],
  flags: ChangeFlags,
  { kind, reasonToSkip }: Change<Kind>,
): Promise<{ names: string[]; missing: string[] }> {
  const isAll = flags.all || flags.allUsers;
  const isUnnamed = !isAll && patterns.length === 0;
  if (isUnnamed && kind !== "start") throw usageError("Name the clusters, or give --all.");
  if (isAll && patterns.length > 0)
    ui.warn([`${flags.allUsers ? "--all-users" : "--all"} takes every cluster, whatever names are given.`]);

  const { clusters, unmatched, services } = await findClusters(ui, aloft, isAll ? [] : patterns, flags);
  if (isUnnamed && clusters.length > 1)
    throw usageError("There are several clusters. Name them, or give --all.");
  if (clusters.length + unmatched.length === 0) ui.say("No existing clusters.");
  const missing = kind === "down" ? [] : unmatched.filter((name) => !isPattern(name));
  if (clusters.length === 0 && missing.length === 1) throw new AloftError(clusterNotFound(missing.join()));
  ui.warn(unmatched.filter((name) => !missing.includes(name)).map(noMatch));
  const spared = Object.keys(services).filter((name) => isAll || unmatched.includes(name));
  if (kind === "down" && spared.length > 0)
    ui.warn([`This leaves services running: ${someOf(spared)}. \`aloft serve down\` removes them.`]);

  const names: string[] = [];
  for (const cluster of clusters) {
    const reason = reasonToSkip?.(cluster);
    if (reason) ui.say(reason);
    else names.push(cluster.name);
  }
  return { names, missing };
}

/** Another `down`, or autodown, may win the race. */
function isAlreadyGone(kind: RequestKind, error: unknown): boolean {
  return kind === "down" && error instanceof AloftError && error.failure.code === "cluster_not_found";
}

function outcomeOf(request: RequestInfo): Outcome {
  const { cluster_name, request_id, status, failure_reason } = request;
  return { cluster_name, request_id, status, failure_reason, failure: failureOf(request) };
}

function gone(cluster_name: string): Outcome {
  return { cluster_name, request_id: null, status: "SUCCEEDED", failure_reason: null, failure: null };
}

function refused(cluster_name: string, failure: Failure): Outcome {
  return { cluster_name, request_id: null, status: "FAILED", failure_reason: summarize(failure), failure };
}
