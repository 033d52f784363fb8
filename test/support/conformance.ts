// What every provider must do. See src/providers/provider.ts.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { connect } from "node:http2";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { lastWordsSchema } from "../../src/protocol/agent.ts";
import { AloftError } from "../../src/protocol/failure.ts";
import { hostsOf } from "../../src/protocol/offer.ts";
import { AgentClient } from "../../src/transport/agent-client.ts";
import { useBareMachines } from "./bare-machines.ts";
import { ROOT } from "./installation.ts";
import { resources } from "./resource-request.ts";
import { slowlyUntil, until } from "./until.ts";

export function builtAgent() {
  const read = (name) => readFileSync(join(ROOT, "dist", name));
  return { content: read("agent.cjs"), build: JSON.parse(read("build.json").toString()) };
}

export const gpus = (count, name = "H100") => ({ accelerator: { name, count, byMemory: null } });

/** The failure with which `work` rejects. */
export async function failureOf(work) {
  const error = await work.then(
    () => undefined,
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(AloftError);
  return error.failure;
}

/** Drives a provider as the server does. What it plans is deleted when the test ends. `usual` fills in each request. */
export function driver(provider, config = {}, usual = {}) {
  const installation = randomUUID();

  async function plan({ nodes = 1, ...request } = {}) {
    const wanted = resources({ ...usual, ...request });
    const { offers, rejections } = await provider.offers(wanted, nodes, config);
    expect(offers, JSON.stringify(rejections)).not.toEqual([]);
    const id = randomUUID();
    const names = { clusterName: "test", nameOnCloud: `test-${id.slice(0, 8)}` };
    const [offer] = offers;
    const order = { nodes: nodes * hostsOf(offer), offer, resources: wanted, labels: wanted.labels };
    const allocation = { id, installation, ...names, ...order, notes: null };
    const progress = [];
    const operation = {
      config,
      signal: new AbortController().signal,
      record: async (notes) => {
        allocation.notes = JSON.parse(JSON.stringify(notes));
      },
      progress: (message) => progress.push(message),
    };
    const call = (method) => () => provider[method]({ ...allocation }, operation);
    onTestFinished(() => call("delete")().catch(() => {}));
    return {
      allocation,
      operation,
      progress,
      ...Object.fromEntries(
        ["create", "list", "start", "stop", "delete", "lastWords"].map((method) => [method, call(method)]),
      ),
      async resize(nodes) {
        const size = allocation.nodes;
        if (nodes < size) await provider.shrink({ ...allocation }, nodes, operation);
        allocation.nodes = nodes;
        return nodes > size ? provider.grow({ ...allocation }, size, operation) : undefined;
      },
      connect: (machine) => provider.connect(allocation, machine, operation),
    };
  }

  async function launch(request) {
    const cluster = await plan(request);
    return { ...cluster, machines: await cluster.create() };
  }

  const offers = ({ nodes = 1, ...request } = {}) => provider.offers(resources(request), nodes, config);
  return { provider, config, installation, offers, plan, launch };
}

/** Resolves once the agent at the other end has answered. `closed` gives the error that ended the stream, if any. */
export async function greet(stream) {
  const closed = new Promise((resolve) => stream.once("close", () => resolve(stream.errored)));
  const session = connect("http://agent", { createConnection: () => stream });
  onTestFinished(() => session.destroy());
  await new Promise((resolve, reject) => session.once("remoteSettings", resolve).on("error", reject));
  return { closed };
}

/** Gives a one-node cluster a managed job, after which it removes itself, and then leaves as a server that is off. */
async function handOver(cluster, submissionId, run) {
  const [head] = cluster.machines;
  const agent = new AgentClient(await cluster.connect(head), "the head");
  onTestFinished(() => agent.close());
  const ssh = { hostKey: "", authorizedKey: "" };
  const { cpus, devices, port } = await agent.call("join", { index: 0, secret: randomUUID(), ssh });
  await agent.call("lead", {
    cluster: { cluster_name: "test", cloud: "test", region: null, zone: null },
    nodes: [{ ip: head.internalIp, port, cpus, devices }],
    workerSilenceSeconds: 60,
  });
  await agent.call("setPolicy", { autostop: { idleMinutes: 10, down: true, waitFor: "jobs" }, hooks: [] });
  await agent.call("submit", {
    header: {
      submissionId,
      name: null,
      user: { id: "0", name: "test" },
      nodes: 1,
      accelerator: null,
      metadata: {},
      managed: { lingerSeconds: { usually: 1, afterFailure: 1 }, limit: null },
    },
    scripts: { setup: null, run, variables: [] },
  });
  agent.close();
}

/** Each step can be repeated, and leaves the head alone. Its labels then still say that it is the only node. */
async function growShrinkAndGrow(provider, cluster) {
  const { allocation, operation, machines } = cluster;
  const both = [...machines, { index: 1, state: "running" }];
  expect(await provider.whyFixed?.(allocation, 2, operation.config)).toBeUndefined();
  const grown = await cluster.resize(2);
  expect(grown).toMatchObject(both);
  expect(await provider.grow({ ...allocation }, 1, operation)).toEqual(grown);

  await cluster.resize(1);
  await provider.shrink({ ...allocation, nodes: 2 }, 1, operation);
  expect(await provider.list({ ...allocation, nodes: 2 }, operation)).toEqual(machines);

  const regrown = await cluster.resize(2);
  expect(regrown).toMatchObject(both);
  expect(await cluster.list()).toEqual(regrown);
  await greet(await cluster.connect(regrown[1]));
}

/**
 * `setUp` gives a driver with room for two nodes, and with four H100s in all, on one machine. A cloud has
 * no fixed stock, but a catalog without five H100s (or T4s, unless it is live), and may give a machine a new address at a start.
 */
export function conformance(name, setUp, { isCloud = false, isLive = false } = {}) {
  const eventually = isLive ? slowlyUntil : until;
  const lasting = (machines) =>
    machines.map((machine) => (isCloud ? { ...machine, externalIp: "" } : machine));

  describe(`the ${name} provider`, () => {
    test("names its places and passes its check", async () => {
      const { provider, config } = await setUp();
      expect(await provider.places(config)).toEqual([expect.stringMatching(new RegExp(`^${name}`))]);
      const check = await provider.check(config);
      expect(check).toMatchObject({ enabled: true, failures: [] });
      expect(check.found.join("\n")).toMatch(isCloud ? /\S/ : "H100:4");
    });

    test("says why it cannot serve a request", async () => {
      const { offers } = await setUp();
      for (const request of [
        { cpus: { amount: 9999, atLeast: true } },
        gpus(5),
        ...(isLive ? [] : [gpus(1, "T4")]),
        { region: "mars" },
      ]) {
        const search = await offers(request);
        expect(search.offers).toEqual([]);
        expect(new Set(search.rejections.map((rejection) => rejection.class))).toEqual(
          new Set(["infeasible"]),
        );
      }
    });

    test("creates, lists, reaches and deletes nodes, and each step can be repeated", async () => {
      useBareMachines();
      const cluster = await (await setUp()).plan({ nodes: 2 });
      expect(await cluster.list()).toEqual([]);
      const machines = await cluster.create();
      expect(machines.map(({ index, state }) => `${index} ${state}`)).toEqual(["0 running", "1 running"]);
      expect(machines[0].id).not.toBe(machines[1].id);
      expect(await cluster.create()).toEqual(machines);
      expect(await cluster.list()).toEqual(machines);

      const links = await Promise.all(
        [...machines, ...machines].map((machine) => cluster.connect(machine).then(greet)),
      );
      await cluster.delete();
      await Promise.all(links.map((link) => link.closed));
      expect(await cluster.list()).toEqual([]);
      await cluster.delete();
      expect(await failureOf(cluster.connect(machines[0]))).toMatchObject({ code: "node_gone" });
    });

    test("deletes what was never created, and nothing else", async () => {
      const { plan, launch } = await setUp();
      const other = await launch();
      await (await plan()).delete();
      expect(await other.list()).toEqual(other.machines);
    });

    test("adds and removes workers if it can, and discovers only its own clusters, in a form that can be deleted", async () => {
      const { provider, config, installation, launch } = await setUp();
      const cluster = await launch({ nodes: provider.grow ? 1 : 2 });
      if (provider.grow) await growShrinkAndGrow(provider, cluster);
      expect(await provider.discover(randomUUID(), config)).toEqual({ allocations: [], failures: [] });
      const { allocations } = await provider.discover(installation, config);
      expect(allocations.map(({ id }) => id)).toEqual([cluster.allocation.id]);
      await provider.delete(allocations[0], cluster.operation);
      expect(await cluster.list()).toEqual([]);
    });

    test("keeps the last words of a head that removed itself, until the allocation is deleted", async () => {
      const { plan, launch } = await setUp();
      expect(await (await plan()).lastWords()).toBeNull();
      const [cluster, other] = [await launch(), await launch()];
      expect(await cluster.lastWords()).toBeNull();

      await handOver(cluster, "the-job", "echo 'färewell'; exit 3");
      await eventually(async () => (await cluster.list()).length === 0);
      const text = await cluster.lastWords();
      const { jobs } = lastWordsSchema.parse(JSON.parse(text));
      expect(jobs).toMatchObject([
        { submissionId: "the-job", isOver: true, job: { status: "FAILED", exit_codes: [3] } },
      ]);
      // Where there is little room, the verdict may come without the log.
      if (!isCloud) expect(Buffer.from(jobs[0].log.data, "base64").toString()).toContain("färewell");
      expect(await other.lastWords()).toBeNull();

      await other.delete();
      expect(await cluster.lastWords()).toBe(text);
      await cluster.delete();
      expect(await cluster.lastWords()).toBeNull();
    });

    const testOfStock = isCloud ? () => {} : test;
    testOfStock("gives GPUs to one cluster at a time, and takes them back", async () => {
      const { plan, offers } = await setUp();
      const rivals = [await plan(gpus(3)), await plan(gpus(3))];
      const results = await Promise.allSettled(rivals.map((rival) => rival.create()));
      const refusals = results.flatMap((result) => (result.reason ? [result.reason.failure] : []));
      expect(refusals).toMatchObject([{ class: "capacity", scope: { shape: "same" } }]);
      const full = await offers(gpus(2));
      expect(full.offers).toEqual([]);
      expect(full.rejections.map((rejection) => rejection.class)).toContain("capacity");

      for (const rival of rivals) await rival.delete();
      expect((await offers(gpus(4))).offers).toMatchObject([{ accelerator: { name: "H100", count: 4 } }]);
    });

    test("stops and starts if it says that it can, and refuses if not", async () => {
      const { provider, launch } = await setUp();
      const cluster = await launch();
      if (provider.capabilities.stop) {
        await cluster.stop();
        await cluster.stop();
        expect(await cluster.list()).toMatchObject([{ state: "stopped" }]);
        const started = await cluster.start();
        expect(lasting(started)).toEqual(lasting(cluster.machines));
        cluster.machines = started;
      } else {
        expect(await failureOf(cluster.stop())).toMatchObject({ class: "unsupported" });
      }
      expect(await cluster.list()).toEqual(cluster.machines);
      await greet(await cluster.connect(cluster.machines[0]));
    });
  });
}
