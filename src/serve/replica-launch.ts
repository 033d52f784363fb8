// From a replica that has no machines to one whose job has been sent. The machines come first, as its port
// depends on what else runs on them.
import { waitLeft } from "../base/clock.ts";
import { placeLabel } from "../clusters/labels.ts";
import { forOwnRetries, inMarket, lossOf } from "../clusters/managed.ts";
import { backoffMs } from "../clusters/retry.ts";
import { survey } from "../clusters/survey.ts";
import { canClearByWaiting } from "../planner/blocks.ts";
import { AloftError, type Failure, summarize } from "../protocol/failure.ts";
import type { Offer } from "../protocol/offer.ts";
import type { Order } from "../state/records.ts";
import type { Task } from "../task/types.ts";
import { endReplica, enter } from "./changes.ts";
import { choosePort, withoutServicePort } from "./ports.ts";
import { outcomeOf, type ReplicaStep, rest, versionIn } from "./replica-step.ts";
import { rankZones } from "./spot.ts";
import { isMember } from "./standing.ts";

/** While the server is off, a replica that has no job, or whose job has failed, removes itself after this. */
const GUARD_SECONDS = 600;
/** A `run` may exit with 0 and leave the serving to what `setup` started. */
const FOR_GOOD_SECONDS = 10 * 365 * 86_400;
const FIRST_RETRY_MS = 2000;
const MAX_RETRY_MS = 120_000;
const MAX_AIMED_ZONES = 32;
const PASSING_CODES = ["cleanup_failed", "node_gone", "node_stopped"];
const NO_MACHINES: Failure = { class: "capacity", message: "Its machines were gone as soon as they came." };

export async function beginLaunch(step: ReplicaStep): Promise<void> {
  const { turn, world, replica } = step;
  const restMs = waitLeft(replica.retryAt, world.clock.now(), MAX_RETRY_MS);
  if (restMs > 0) return rest(step, restMs);
  const offers = replica.market === "spot" ? await spotOffers(step) : [];
  await turn.changeReplica(replica, (draft, self) => {
    const occupied = draft.service.replicas
      .filter((other) => other.market === "spot" && isMember(other) && other.stage !== "pending")
      .flatMap(({ machines, aim }) => (machines ? [machines.offer] : aim.slice(0, 1)));
    self.aim = rankZones(offers, occupied, draft.service.preemptions, draft.now).slice(0, MAX_AIMED_ZONES);
    self.launches++;
    enter(draft, self, "provisioning");
  });
}

/** Whatever keeps these from being found is for the launch itself to report. */
async function spotOffers(step: ReplicaStep): Promise<Offer[]> {
  const { config } = versionIn(step);
  const task = taskOf(step);
  try {
    const { options } = await survey(step.world.providers, { ...task, mustStop: false }, config);
    const equals = task.ordered ? options.filter((one) => one.resources === options[0]?.resources) : options;
    return equals.map(({ offer }) => offer);
  } catch (error) {
    if (error instanceof AloftError) return [];
    throw error;
  }
}

export async function awaitMachines(step: ReplicaStep): Promise<void> {
  const { turn, world, replica } = step;
  const request = await outcomeOf(step, "hold", () => launchOrder(step, "hold"));
  if (!request) return;
  const fleet = (await world.store.cluster(replica.cluster))?.fleet;
  const head = fleet?.machines.find(({ index }) => index === 0);
  if (request.failure || !fleet || !head) return noteFailure(step, request.failure ?? NO_MACHINES);
  const { offer, nodes } = fleet.allocation;
  await turn.commons.portChoice.run(async () => {
    const { host, port } = await choosePort(turn, versionIn(step), offer, head);
    await turn.changeReplica(replica, (draft, self) => {
      Object.assign(self, {
        machines: { offer, nodes, host, address: head.externalIp, port },
        aim: [],
        problem: null,
      });
      enter(draft, self, "sending");
    });
  });
}

export async function awaitSending(step: ReplicaStep): Promise<void> {
  const { turn, world, replica } = step;
  const request = await outcomeOf(step, "run", () => launchOrder(step, "run"));
  if (!request) return;
  // An error does not prove that the job did not arrive.
  if (!request.submittedTo) {
    await world.clusters.refresh([replica.cluster]);
    return noteFailure(
      step,
      lossOf(await world.store.cluster(replica.cluster)) ?? request.failure ?? NO_MACHINES,
    );
  }
  const offer = (await world.store.cluster(replica.cluster))?.fleet?.allocation.offer;
  await turn.changeReplica(replica, (draft, self) => {
    if (offer && self.machines) self.machines.offer = offer;
    enter(draft, self, "running");
    const where = offer ? ` on ${placeLabel(world.providers, offer)}` : "";
    draft.notes.push({
      type: "step",
      message: `Replica ${self.id} is starting${where}, as ${self.cluster}.`,
    });
  });
}

function mayPass(cause: Failure): boolean {
  const isPassing = cause.class === "quota" || cause.class === "cancelled";
  return isPassing || canClearByWaiting(cause) || PASSING_CODES.includes(cause.code ?? "");
}

async function noteFailure({ turn, world, replica }: ReplicaStep, raw: Failure): Promise<void> {
  const cause = forOwnRetries(raw);
  const hasCluster = (await world.store.cluster(replica.cluster)) !== undefined;
  await turn.changeReplica(replica, (draft, self) => {
    if (!mayPass(cause)) return endReplica(draft, self, "FAILED_PROVISION", cause);
    if (hasCluster || self.machines) return endReplica(draft, self, "PREEMPTED", cause);
    const isTold = draft.service.replicas.some(({ problem }) => problem?.message === cause.message);
    const message = `Replica ${self.id} waits to try again. ${summarize(cause)}`;
    if (!isTold) draft.notes.push({ type: "attempt", message, failure: cause });
    self.problem = cause;
    self.retryAt =
      draft.now + backoffMs(self.launches - 1, world.clock.random(), FIRST_RETRY_MS, MAX_RETRY_MS);
    enter(draft, self, "pending");
  });
}

function taskOf(step: ReplicaStep): Task {
  const { task, rules } = versionIn(step);
  const market = task.resources.some(({ useSpot }) => useSpot) ? step.replica.market : null;
  return withoutServicePort(inMarket(task, market), rules.port);
}

function launchOrder(step: ReplicaStep, purpose: "hold" | "run"): Order {
  const { turn, replica } = step;
  const { git, snapshot, buckets, config, yaml } = versionIn(step);
  const written = taskOf(step);
  const variables = { SKYPILOT_SERVE_REPLICA_ID: `${replica.id}`, ALOFT_PORT: `${replica.machines?.port}` };
  const task: Task = {
    ...written,
    name: turn.record.name,
    autostop: { idleMinutes: GUARD_SECONDS / 60, down: true, waitFor: "jobs" },
    ...(purpose === "run"
      ? { envs: { ...written.envs, ...variables } }
      : { setup: null, run: null, workdir: null, fileMounts: [], hooks: [] }),
  };
  const managed = {
    service: turn.record.name,
    placement: { first: replica.aim },
    lingerSeconds: { usually: FOR_GOOD_SECONDS, afterFailure: GUARD_SECONDS },
    limits: [],
  };
  const flags = { retryUntilUp: false, noSetup: false, fast: false };
  const mounts = purpose === "run" ? buckets : undefined;
  return { kind: "launch", task, git, snapshot, buckets: mounts, config, yaml, managed, ...flags };
}
