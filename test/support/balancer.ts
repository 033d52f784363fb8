// Real balancers in front of a real `local` node, whose ports are this machine's: the tests' servers stand for a job's.
import { execFile, fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, realpathSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { promisify } from "node:util";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { BalancerProcesses } from "../../src/balancer/balancers.ts";
import { balancerFiles } from "../../src/balancer/files.ts";
import { readTextIfExists } from "../../src/base/files.ts";
import { homeLayout } from "../../src/base/home.ts";
import { lockHolder } from "../../src/base/lock.ts";
import { openDatabase } from "../../src/state/database.ts";
import { Store } from "../../src/state/store.ts";
import { CLI, ROOT } from "./installation.ts";
import { removeFolder, scratch } from "./scratch.ts";
import { until } from "./until.ts";

export const BALANCER = join(ROOT, "dist", "balancer.cjs");
export const NEVER = new AbortController().signal;
export const PROBE = {
  path: "/health",
  initialDelaySeconds: 60,
  timeoutSeconds: 15,
  intervalSeconds: 600,
  failureToleranceSeconds: 60,
  postData: null,
  headers: {},
};
const FRONT = {
  host: "127.0.0.1",
  port: null,
  policy: "least_load",
  streamTimeoutSeconds: 120,
  tls: null,
  tokenHash: null,
  holdSeconds: 60,
};

export async function onlyCluster(home) {
  const database = await openDatabase(homeLayout(home).database);
  const [cluster] = await new Store(database).clusters({ managed: false });
  await database.destroy();
  return cluster;
}

/** One node for all the tests of a file. Its server is stopped, since a balancer must not need one. */
export function sharedNode() {
  const node = { home: "", cluster: undefined, agentPid: 0 };
  let root: string;
  const aloft = (...args) =>
    promisify(execFile)(CLI, args, { cwd: root, env: { ...process.env, HOME: root, ALOFT_HOME: node.home } });
  beforeAll(async () => {
    root = realpathSync(mkdtempSync(join(tmpdir(), "aloft-test-")));
    node.home = join(root, "home");
    await aloft("launch", "-y", "-c", "replica", "--infra", "local");
    node.agentPid = JSON.parse((await aloft("status", "-o", "json")).stdout)[0].node_info[0].pid;
    await aloft("api", "stop");
    node.cluster = await onlyCluster(node.home);
  });
  afterAll(async () => {
    await aloft("down", "--all", "--yes", "--purge");
    await aloft("api", "stop");
    removeFolder(root);
  });
  return node;
}

/** A server in this process. It passes its probes unless `onProbe` says otherwise. */
export async function replica(handler, onProbe = (_request, response) => response.end()) {
  const server = createServer({ maxHeaderSize: 2 ** 17 }, (incoming, response) =>
    (incoming.url.startsWith("/health") ? onProbe : handler)(incoming, response),
  );
  await once(server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { server, port: server.address().port };
}

export const named = (name) => replica((incoming, response) => incoming.resume() && response.end(name));

export async function replicaProcess() {
  const journal = join(scratch(), "journal");
  const child = fork(join(ROOT, "test/support/replica-server.mjs"), [journal], { execArgv: [] });
  onTestFinished(() => void child.kill("SIGKILL"));
  const [port] = await once(child, "message");
  return { port, child, seen: () => (readTextIfExists(journal) ?? "").split("\n").slice(0, -1) };
}

/** Each of `backends` has a `port`, and whatever else differs from the usual. It resolves once all are probed. */
export async function balancerFor(node, backends, { isTunnelled = false, ...front } = {}) {
  const id = randomUUID();
  const balancers = new BalancerProcesses(node.home, BALANCER);
  const files = balancerFiles(node.home, id);
  onTestFinished(() => balancers.stop(id, NEVER));
  let revision = 0;
  const balancer = {
    id,
    files,
    balancers,
    port: 0,
    orders: undefined,
    reports: [],
    pid: () => lockHolder(files.lock),
    async order(list = backends, changes = {}, sender = balancers) {
      const usual = { cluster: node.cluster, probe: PROBE, weight: 1, role: "serving", isTunnelled };
      const orders = {
        revision: ++revision,
        front: { ...FRONT, ...front, ...changes },
        backends: list.map(({ server, child, seen, ...own }) => ({ ...usual, id: own.port, ...own })),
      };
      const answer = await sender.apply(id, orders, NEVER);
      Object.assign(balancer, { orders, port: answer.port });
      return answer.report;
    },
    report: async () => (await balancers.apply(id, balancer.orders, NEVER)).report,
    probed: () => until(async () => (await balancer.report()).backends.every(({ health }) => health)),
    watch: () => balancers.watch(id, (report) => balancer.reports.push(report), NEVER),
    open: (path, options = {}) =>
      request({ host: "127.0.0.1", port: balancer.port, path, agent: false, ...options }).on(
        "error",
        () => {},
      ),
    ask: (path = "/", { body, ...options } = {}) => answerTo(balancer.open(path, options).end(body)),
  };
  await balancer.order();
  await balancer.probed();
  return balancer;
}

export async function answerTo(outgoing) {
  const [reply] = await once(outgoing, "response");
  const bytes = await buffer(reply);
  const { statusCode: status, headers, trailers } = reply;
  return { status, headers, trailers, bytes, text: String(bytes) };
}
