// Gets a cluster from whatever state it is in to UP, for `launch` and `start`.
import { isDeepStrictEqual } from "node:util";
import type { Config } from "../config/load.ts";
import { canClearByWaiting } from "../planner/blocks.ts";
import { AloftError, type Failure, failure, summarize } from "../protocol/failure.ts";
import type { ClusterRecord, Placement } from "../state/records.ts";
import type { Autostop, Hook } from "../task/types.ts";
import { assemble } from "./assemble.ts";
import { leavesMachinesUseless, makeContainers } from "./containers.ts";
import { abandonMachines, failOver, failureOf } from "./failover.ts";
import { refuseAutostopOfServer } from "./hosted-server.ts";
import { keepingAwake } from "./keep-awake.ts";
import { settingsAtStart, settingsWhileUp } from "./kept-settings.ts";
import { placeLabel } from "./labels.ts";
import { assertOwnerUnder, listMachines, providerOf, startMachines } from "./machines.ts";
import { noEffectOfSettings } from "./no-effect.ts";
import { refresh } from "./refresh.ts";
import { backoffMs, PASSING_FAULTS, withRetries } from "./retry.ts";
import { assertCanStop, settleOwed } from "./teardown.ts";
import type { Turn } from "./turn.ts";

const FIRST_ROUND_PAUSE_MS = 2000;
const MAX_ROUND_PAUSE_MS = 60_000;

export interface Goal {
  config: Config;
  /** Null keeps the cluster's own. */
  autostop: Autostop | "off" | null;
  hooks: Hook[] | null;
  placement?: Placement;
}

/** Waits out an autostop that is under way. */
export async function learnTrueStatus(turn: Turn): Promise<void> {
  for (let hasWaited = false; ; hasWaited = true) {
    const lookAgainAt = await refresh(turn);
    if (!turn.exists() || turn.cluster.status !== "AUTOSTOPPING") return;
    if (lookAgainAt === undefined) {
      if (turn.cluster.problem) throw new AloftError(turn.cluster.problem);
      return;
    }
    if (!hasWaited) await turn.step("Waiting for the cluster's autostop to finish");
    await turn.world.clock.sleep(Math.max(0, lookAgainAt - turn.now()), turn.signal);
  }
}

export async function bringUp(turn: Turn, goal: Goal): Promise<void> {
  const autostop = autostopFor(turn.cluster, goal);
  refuseAutostopOfServer(turn.cluster, autostop);
  const mustStop = autostop !== null && !autostop.down;
  if (turn.cluster.everUp) {
    if (mustStop) await assertCanStop(turn.world, turn.cluster);
    await restart(turn, goal.config);
    await turn.warn(...noEffectOfSettings(turn.name, turn.fleet, goal.config));
    await connect(turn);
  } else {
    await provision(turn, goal, mustStop, autostop);
  }

  // Armed before anything else can go wrong, so that a failed sync does not leave the cluster running for ever.
  const policy = { autostop, hooks: goal.hooks ?? turn.cluster.hooks };
  await turn.call(0, "setPolicy", policy);
  const wasUp = turn.cluster.status === "UP";
  const place = placeLabel(turn.world.providers, turn.fleet.allocation.offer);
  await turn.save({
    cluster: {
      ...policy,
      status: "UP",
      everUp: true,
      owed: null,
      failure: null,
      problem: null,
      launchedAt: turn.now(),
    },
    note: wasUp ? undefined : { type: "done", message: `Cluster ${turn.name} is up on ${place}.` },
  });
}

/** At 0 minutes the cluster could go before its job arrived. */
function autostopFor(cluster: ClusterRecord, goal: Goal): Autostop | null {
  const chosen =
    goal.autostop ??
    (cluster.status !== "UP" && cluster.autostop?.idleMinutes === 0 ? "off" : cluster.autostop);
  return chosen === "off" || chosen === null
    ? null
    : { ...chosen, idleMinutes: Math.max(1, chosen.idleMinutes) };
}

/** In the same place, with the same disks. If it was stopped and does not come up, it is stopped again. */
async function restart(turn: Turn, wanted: Config): Promise<void> {
  const { status, owed, problem } = turn.cluster;
  const { machines, allocation } = turn.fleet;
  if (status === "UP") {
    const config = settingsWhileUp(turn.fleet, wanted);
    if (!isDeepStrictEqual(config, turn.fleet.config)) await turn.save({ fleet: { config } });
    return;
  }
  const config = settingsAtStart(turn.fleet, wanted);
  await assertOwnerUnder(turn, config);
  if (machines.length !== allocation.nodes || machines.some((machine) => machine.state === "broken")) {
    throw problem
      ? new AloftError(problem)
      : failure("conflict", `Some nodes of cluster ${turn.name} are gone.`);
  }
  const undo = status === "STOPPED" ? { action: "stop" as const, tries: 0, dueAt: 0 } : owed;
  const place = placeLabel(turn.world.providers, allocation.offer);
  await turn.step(`Starting ${turn.name} on ${place}`, {
    cluster: { status: "INIT", owed: undo },
    fleet: { config },
  });
  try {
    await startMachines(turn);
  } catch (error) {
    const cause = failureOf(turn, error);
    const message = `Cluster ${turn.name} could not be started on ${place}. ${cause.message}`;
    const kept = "It keeps its disks, so it cannot move to another place.";
    const next = `${kept} ${cause.next ?? (canClearByWaiting(cause) ? "Try again later, or add `--retry-until-up`." : "")}`;
    throw new AloftError({ ...cause, message, next: next.trim() });
  }
}

async function provision(
  turn: Turn,
  { config, placement }: Goal,
  mustStop: boolean,
  autostop: Autostop | null,
) {
  const undo = { action: "remove" as const, tries: 0, dueAt: 0 };
  if (turn.cluster.owed?.action !== "remove") await turn.save({ cluster: { status: "INIT", owed: undo } });
  if (turn.cluster.fleet?.state === "created") {
    // What an earlier try left is given a chance before it is replaced.
    try {
      if (mustStop) await assertCanStop(turn.world, turn.cluster);
      await startMachines(turn);
      await makeContainers(turn);
      return await connect(turn);
    } catch (error) {
      await abandonMachines(turn, failureOf(turn, error));
    }
  }
  for (;;) {
    await failOver(turn, { config, mustStop, ...placement });
    try {
      await makeContainers(turn);
      return await connect(turn);
    } catch (error) {
      const cause = failureOf(turn, error);
      if (await wereTakenAway(turn)) {
        await abandonMachines(turn, TAKEN_AWAY);
        continue;
      }
      if (leavesMachinesUseless(cause)) {
        await abandonMachines(turn, cause);
        continue;
      }
      // With no agent, autostop could never fire, and whoever set it is not watching the bill.
      if (autostop) throw error;
      await turn.save({ cluster: { owed: null } });
      const kept = `The machines are kept so that you can look into it: launch again, or run \`aloft down ${turn.name}\`.`;
      throw new AloftError({ ...cause, next: `${cause.next ?? ""} ${kept}`.trim() });
    }
  }
}

const TAKEN_AWAY: Failure = {
  class: "capacity",
  message: "A machine was taken away before it could be used.",
};

/** Tells a preemption in the middle of a launch from a machine that runs and cannot be reached. */
async function wereTakenAway(turn: Turn): Promise<boolean> {
  try {
    for (;;) {
      const { machines, isSettled, settlesAt } = await listMachines(turn);
      const running = machines.filter((machine) => machine.state === "running");
      if (running.length >= turn.fleet.allocation.nodes) return false;
      if (isSettled) return true;
      await turn.world.clock.sleep(settlesAt - turn.now(), turn.signal);
    }
  } catch (error) {
    failureOf(turn, error);
    return false;
  }
}

export async function connect(turn: Turn, isBooting = turn.cluster.status !== "UP"): Promise<void> {
  const { bootMs = 0 } = (await providerOf(turn)).capabilities;
  if (isBooting)
    await turn.step(turn.fleet.allocation.nodes === 1 ? "Connecting to the node" : "Connecting to the nodes");
  await withRetries(() => assemble(turn), {
    clock: turn.world.clock,
    signal: turn.signal,
    deadlineMs: isBooting ? bootMs : 0,
    classes: [...PASSING_FAULTS, "unreachable"],
  });
}

/** For `--retry-until-up`. Each round starts afresh, and none follows a failure that waiting cannot cure. */
export async function inRounds(turn: Turn, keepTrying: boolean, round: () => Promise<void>): Promise<void> {
  for (let count = 0; ; count++) {
    try {
      return await round();
    } catch (error) {
      const cause = failureOf(turn, error);
      if (!keepTrying || !canClearByWaiting(cause) || !turn.exists()) throw error;
      await keepingAwake(turn, () => pauseAfter(turn, cause, count));
      // No patrol looks at a cluster while a request has it, and one that was UP may have gone meanwhile.
      if (turn.exists() && turn.cluster.status === "UP") await refresh(turn);
    }
  }
}

async function pauseAfter(turn: Turn, cause: Failure, earlierRounds: number): Promise<void> {
  const { clock } = turn.world;
  // A half-started cluster is not left running through the wait.
  if (turn.cluster.owed && turn.cluster.owed.action !== "remove") await settleOwed(turn);
  const pauseMs = backoffMs(earlierRounds, clock.random(), FIRST_ROUND_PAUSE_MS, MAX_ROUND_PAUSE_MS);
  const message = `Waiting ${Math.round(pauseMs / 1000)} s to try again. ${summarize(cause).slice(0, 200)}`;
  await turn.save({
    cluster: { failure: cause },
    request: { attempts: [] },
    note: { type: "step", message, failure: cause },
  });
  await clock.sleep(pauseMs, turn.signal);
}
