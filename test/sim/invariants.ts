// What must hold in every run. These judge by what the clouds hold and what users asked for, not by Aloft's own flags.
import { isRequestFinished } from "../../src/protocol/statuses.ts";
import type { ClusterRecord, Order } from "../../src/state/records.ts";
import type { Autostop } from "../../src/task/types.ts";
import type { SimMachine } from "./frame/cloud.ts";
import { INSTALLATION } from "./frame/server.ts";
import type { Invariant, Simulation } from "./frame/simulation.ts";

/** Calls `listener` when the server takes up a request, and again when that ends. */
function onOrder(sim: Simulation, listener: (order: Order, cluster: string, status: string) => void): void {
  const orders = new Map<string, Order>();
  sim.events.on("commit", ({ request }) => {
    if (!request) return;
    const known = orders.get(request.id);
    if (known && isRequestFinished(request.status)) listener(known, request.clusterName, request.status);
    if (known || !request.order || request.status !== "RUNNING") return;
    orders.set(request.id, request.order);
    listener(request.order, request.clusterName, "RUNNING");
  });
}

/** Aloft answers for a machine until its owner has it purged. */
function answerableMachines(sim: Simulation): () => SimMachine[] {
  const purging = new Set<string>();
  const purged = new Set<string | undefined>();
  onOrder(sim, (order, name, status) => {
    if (order.kind === "down" && order.purge && status === "RUNNING") purging.add(name);
    else purging.delete(name);
  });
  sim.events.on("commit", ({ removal, event }, before) => {
    if (removal && purging.has(removal.name) && event?.type === "warning")
      purged.add(before?.fleet?.allocation.nameOnCloud);
  });
  return () =>
    sim
      .liveMachines()
      .filter(
        ({ allocation }) => allocation.installation === INSTALLATION && !purged.has(allocation.nameOnCloud),
      );
}

const oneSetOfMachines: Invariant = {
  name: "no cluster has two sets of machines",
  watch(sim, broken) {
    const machines = answerableMachines(sim);
    sim.events.on("machine", (made, before) => {
      if (before !== "gone" || !machines().includes(made)) return;
      const { clusterName, nameOnCloud } = made.allocation;
      const rival = machines()
        .filter((other) => other !== made && other.allocation.clusterName === clusterName)
        .find((other) => other.allocation.nameOnCloud !== nameOnCloud || other.index === made.index);
      if (rival) broken(`${clusterName} has both ${rival.id} and ${made.id}`);
    });
  },
};

const everyMachineOnRecord: Invariant = {
  name: "no machine lacks a record",
  watch(sim, broken) {
    const machines = answerableMachines(sim);
    const check = () => {
      for (const { id, index, allocation, account } of machines()) {
        const fleet = sim.records.get(allocation.clusterName)?.fleet;
        if (fleet?.allocation.nameOnCloud !== allocation.nameOnCloud || fleet.account !== account)
          broken(`${id} of ${allocation.clusterName} is on no record`);
        else if (index >= fleet.allocation.nodes) broken(`${id} is a node too many for its record`);
      }
    };
    sim.events.on("machine", check);
    sim.events.on("commit", check);
  },
};

function autostopIn(order: Order): Autostop | "off" | null {
  if (order.kind === "autostop") return order.autostop ?? "off";
  if (order.kind === "start") return order.autostop;
  return order.kind === "launch" ? order.task.autostop : null;
}

const noDiskDestroyed: Invariant = {
  name: "no disk of an ever-up cluster is deleted unasked",
  watch(sim, broken) {
    const everUp = new Set<string | undefined>();
    /** The smallest size that each cluster has been asked for since it was last at rest. */
    const askedSizes = new Map<string, number>();
    const toRemove = new Set<string | undefined>();
    const mayAutodown = new Set<string>();
    // A purged cluster keeps its autodown, whatever is asked of the next one by its name.
    const purgedWithAutodown = new Set<string | undefined>();
    sim.events.on("commit", ({ cluster, removal }, before) => {
      const members = cluster?.fleet?.machines.slice(0, cluster.fleet.surplus?.from) ?? [];
      if (cluster?.status === "UP") for (const { id } of members) everUp.add(id);
      if (removal && mayAutodown.has(removal.name))
        purgedWithAutodown.add(before?.fleet?.allocation.nameOnCloud);
    });
    onOrder(sim, (order, name, status) => {
      if (order.kind === "down") toRemove.add(sim.records.get(name)?.fleet?.allocation.nameOnCloud);
      if (order.kind === "launch" && order.resize)
        askedSizes.set(name, Math.min(order.task.numNodes, askedSizes.get(name) ?? Infinity));
      if (status !== "RUNNING" && !sim.records.get(name)?.owed) askedSizes.delete(name);
      const autostop = autostopIn(order);
      if (autostop !== "off" && autostop?.down) mayAutodown.add(name);
      else if (autostop && status === "SUCCEEDED") mayAutodown.delete(name);
    });
    sim.events.on("machine", ({ id, index, state, allocation }, _before, by) => {
      if (state !== "gone" || by === "outside" || !everUp.has(id)) return;
      const isAsked =
        by === "agent"
          ? mayAutodown.has(allocation.clusterName) || purgedWithAutodown.has(allocation.nameOnCloud)
          : toRemove.has(allocation.nameOnCloud) ||
            index >= (askedSizes.get(allocation.clusterName) ?? Infinity);
      if (!isAsked) broken(`${id} of ${allocation.clusterName} was deleted by the ${by}`);
    });
  },
};

const jobsUntouched: Invariant = {
  name: "no running job is stopped unasked",
  watch(sim, broken) {
    const toStop = new Set<string>();
    onOrder(sim, (order, name) => order.kind === "stop" && toStop.add(name));
    sim.events.on(
      "job",
      (job, head) => job.status === "PENDING" && toStop.delete(head.allocation.clusterName),
    );
    sim.events.on("machine", ({ state, agent, allocation }, _before, by) => {
      if (state !== "stopped" || by !== "server" || toStop.has(allocation.clusterName)) return;
      if (agent.unfinishedJobs().length > 0) broken(`${allocation.clusterName} was stopped under a job`);
    });
  },
};

const failedStartUndone: Invariant = {
  name: "a failed start leaves a stopped cluster stopped",
  watch(sim, broken) {
    const stopped = new Map<string, string>();
    sim.events.on("commit", ({ cluster }) => cluster?.status === "UP" && stopped.delete(cluster.name));
    onOrder(sim, ({ kind }, name, status) => {
      const cluster = sim.records.get(name);
      if (status === "RUNNING") {
        const isOff = sim.liveMachines(name).every((machine) => machine.state === "stopped");
        if (cluster?.status === "STOPPED" && cluster.everUp && isOff) stopped.set(name, cluster.id);
        else stopped.delete(name);
      } else if ((kind === "start" || kind === "launch") && cluster && stopped.get(name) === cluster.id) {
        const running = sim
          .liveMachines(name)
          .find(({ state }) => state === "running" || state === "changing");
        const isOwn = running?.allocation.id === cluster.fleet?.allocation.id;
        if (running && isOwn && !cluster.owed) broken(`${running.id} of ${name} was left running`);
      }
    });
  },
};

const jobsRunOnce: Invariant = {
  name: "a submission runs once",
  watch(sim, broken) {
    const jobIds = new Map<string, number>();
    sim.events.on("job", ({ id, status, header }) => {
      if (status !== "PENDING") return;
      if (jobIds.has(header.submissionId)) broken(`${header.submissionId} became a second job`);
      jobIds.set(header.submissionId, id);
    });
    sim.events.on("commit", ({ request }) => {
      if (request?.jobId && jobIds.get(request.id) !== request.jobId)
        broken(`${request.id} reports job ${request.jobId}, which it did not become`);
    });
  },
};

const failuresSayWhy: Invariant = {
  name: "every failure has a reason",
  watch(sim, broken) {
    const inTimeline = new Set<string | null>();
    sim.events.on(
      "bug",
      (error) => sim.hasPlantedBug || broken(`unexpected ${(error as Error).stack ?? error}`),
    );
    sim.events.on("commit", ({ request, event }) => {
      if (event?.failure?.class === "internal") broken(`unexpected ${event.failure.detail}`);
      if (event?.type === "failure") inTimeline.add(event.requestId);
      if (request?.status !== "FAILED" && request?.status !== "CANCELLED") return;
      if (!request.failure?.message || !inTimeline.has(request.id)) broken(`${request.command} gives none`);
    });
  },
  unsettled: (sim) =>
    [...sim.records.values()]
      .filter((cluster) => cluster.status === "INIT" && !cluster.step && !cluster.failure && !cluster.problem)
      .map(({ name }) => `${name} is INIT, and does not say why`),
};

const everythingSettles: Invariant = {
  name: "everything settles",
  async unsettled(sim) {
    const requests = await sim.store.unfinishedRequests();
    const busy = [...sim.records.values()].filter(({ owed, step }) => owed || step);
    return [
      ...requests.map((request) => `${request.command} has not ended`),
      ...busy.map(({ name, owed, step }) => `${name} is still at: ${step?.message ?? owed?.action}`),
    ];
  },
};

function trueStatus(sim: Simulation, { name, fleet }: ClusterRecord): string {
  const machines = sim
    .liveMachines(name)
    .filter(({ allocation }) => allocation.nameOnCloud === fleet?.allocation.nameOnCloud);
  const allAre = (state: string) =>
    machines.length === fleet?.allocation.nodes && machines.every((machine) => machine.state === state);
  if (machines.length === 0) return "gone";
  if (allAre("running")) return "UP";
  return allAre("stopped") ? "STOPPED" : "INIT";
}

const statusIsTrue: Invariant = {
  name: "status is true",
  unsettled: (sim) =>
    [...sim.records.values()].flatMap((cluster) => {
      const { name, status, problem, autostop, fleet } = cluster;
      if (problem?.code === "wrong_account" && sim.isUnderOtherAccount(cluster)) return [];
      const truth = trueStatus(sim, cluster);
      if (status !== truth) return `${name} is shown as ${status}, and is ${truth}`;
      if (status !== "INIT" && problem) return `${name} is well, and still shows: ${problem.message}`;
      const head = sim.liveMachines(name).find(({ id }) => id === fleet?.machines[0]?.id);
      if (status === "UP" && JSON.stringify(head?.agent.autostop) !== JSON.stringify(autostop))
        return `the head of ${name} has another autostop than the one shown`;
      return [];
    }),
};

export const INVARIANTS: Invariant[] = [
  oneSetOfMachines,
  everyMachineOnRecord,
  noDiskDestroyed,
  jobsUntouched,
  failedStartUndone,
  jobsRunOnce,
  everythingSettles,
  failuresSayWhy,
  statusIsTrue,
];
