// One round does each of these once. Each checks how it ended, and leaves things as it found them.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, readlinkSync, renameSync, rmSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { writeFiles } from "../support/installation.mjs";
import { until } from "../support/jobs.mjs";

const TUNNEL_PROTOCOL = "aloft-tunnel";
const POLL_MS = 200;
const WAITS = "echo pid $$ in $HOME; exec sleep 3600";

const task = (run, more = {}) => ({ spec: { resources: { infra: "local" }, run, ...more } });

function isRunning(pid) {
  try {
    return !readFileSync(`/proc/${pid}/stat`, "utf8").includes(") Z ");
  } catch {
    return false;
  }
}

const ends = (pid) => until(() => !isRunning(pid), 50);

/** Follows a log until it matches, then walks away from it. */
async function readUntil(open, pattern) {
  const leaving = new AbortController();
  let seen = "";
  try {
    for await (const piece of open({ signal: leaving.signal })) {
      seen += piece;
      if (pattern.test(seen)) return pattern.exec(seen);
    }
  } finally {
    leaving.abort();
  }
  assert.fail(`The log ended without ${pattern}:\n${seen}`);
}

/** The process and the folder of a job that runs `WAITS`. */
async function waiter(group, ...job) {
  const [, pid, folder] = await readUntil((options) => group.logs(...job, options), /pid (\d+) in (.+)\n/);
  return { pid: Number(pid), folder };
}

async function agentPids({ aloft }, name) {
  const [cluster] = await aloft.clusters.list({ names: [name] });
  return cluster.node_info.map(({ pid }) => pid);
}

async function runs(clusters, name, { job_id }, pattern) {
  assert.match(await text(clusters.logs(name, job_id)), pattern);
  assert.equal((await clusters.wait(name, job_id)).status, "SUCCEEDED");
}

async function tunnel({ home }, target) {
  const outgoing = request({
    socketPath: join(home, "server/api.sock"),
    path: `/api/clusters/steady/nodes/${target}`,
    headers: { connection: "upgrade", upgrade: TUNNEL_PROTOCOL },
  });
  outgoing.on("response", async (response) => outgoing.emit("error", new Error(await text(response))));
  const [, socket, head] = await once(outgoing.end(), "upgrade");
  socket.unshift(head);
  return socket;
}

async function ask(endpoint, headers = {}) {
  const response = await fetch(endpoint, { headers });
  assert.equal(response.status, 200);
  return response.json();
}

async function readyReplicas({ aloft }, name) {
  const [service] = await aloft.services.list({ names: [name] });
  return service.replica_info.filter(({ status }) => status === "READY");
}

const balancerFolders = ({ home }) => readdirSync(join(home, "balancers"));

/** The latest entry of a lock names its holder. */
function balancerPid({ home }, folder) {
  const lock = join(home, "balancers", folder, "lock");
  const latest = Math.max(...readdirSync(lock).map((name) => Number(name.split(".")[1])));
  return Number.parseInt(readlinkSync(join(lock, `lock.${latest}`)), 10);
}

async function serve(soak, name) {
  const before = existsSync(join(soak.home, "balancers")) ? balancerFolders(soak) : [];
  const readiness_probe = { path: "/health", endpoint_probe_interval_seconds: 1, initial_delay_seconds: 120 };
  const { endpoint } = await soak.aloft.services.up(
    name,
    task(`exec "${process.execPath}" replica.mjs # on ALOFT_PORT`, {
      workdir: "app",
      resources: { infra: "local", ports: 8080 },
      envs: { WORD: name },
      service: { readiness_probe, min_ready_seconds: 1, replicas: 1 },
    }),
  );
  await until(async () => (await readyReplicas(soak, name)).length === 1, POLL_MS);
  const folder = balancerFolders(soak).find((found) => !before.includes(found));
  return { endpoint, balancer: () => balancerPid(soak, folder) };
}

/** Makes what lasts for the whole run, and gives the pids of those that are never killed. */
export async function prepare(soak) {
  await soak.aloft.clusters.launch("steady", task("true", { num_nodes: 2 }));
  await soak.aloft.clusters.launch("frail", task("true"));
  soak.web = await serve(soak, "web");
  const [head, worker] = await agentPids(soak, "steady");
  return { server: (await soak.aloft.info()).pid, head, worker, balancer: soak.web.balancer() };
}

export const OPERATIONS = {
  async clusterLife(soak, { id }) {
    const { clusters } = soak.aloft;
    const name = `brief-${id}`;
    await runs(clusters, name, await clusters.launch(name, task(`echo ${id} | tee ~/kept`)), RegExp(id));
    await clusters.stop(name);
    await clusters.start(name);
    await runs(clusters, name, await clusters.exec(name, task("cat ~/kept")), RegExp(id));
    const pids = await agentPids(soak, name);
    await clusters.down(name);
    assert.deepEqual(pids.filter(isRunning), []);
  },

  async execs({ aloft: { clusters }, project }, { id, pick }) {
    writeFiles(project, { "work/word": id });
    const lines = 1 + pick(5000);
    const both = task(`seq ${lines}; cat word; echo`, { workdir: "work", num_nodes: 2 });
    await runs(clusters, "steady", await clusters.exec("steady", both), RegExp(`\\) ${lines}\\n[^]*${id}`));
    const code = 1 + pick(100);
    const failing = await clusters.exec("steady", task(`exit ${code}`));
    const { status, exit_codes } = await clusters.wait("steady", failing.job_id);
    assert.deepEqual([status, exit_codes], ["FAILED", [code]]);
  },

  async cancelledJob({ aloft: { clusters } }) {
    const { job_id } = await clusters.exec("steady", task(WAITS, { num_nodes: 2 }));
    const { pid } = await waiter(clusters, "steady", job_id);
    assert.deepEqual((await clusters.cancel("steady", [job_id])).cancelled, [job_id]);
    assert.equal((await clusters.wait("steady", job_id)).status, "CANCELLED");
    await ends(pid);
  },

  async killedJob({ aloft: { clusters } }) {
    const { job_id } = await clusters.exec("steady", task(WAITS, { num_nodes: 2 }));
    process.kill((await waiter(clusters, "steady", job_id)).pid, "SIGKILL");
    assert.equal((await clusters.wait("steady", job_id)).status, "FAILED");
  },

  async killedAgent(soak, { id }) {
    const { clusters } = soak.aloft;
    const gate = join(soak.root, `gate-${id}`);
    const job = await clusters.exec(
      "frail",
      task(`echo begun; until rm ${gate}; do sleep 0.2; done; echo ${id}`),
    );
    await readUntil((options) => clusters.logs("frail", job.job_id, options), /begun/);
    const [pid] = await agentPids(soak, "frail");
    process.kill(pid, "SIGKILL");
    await ends(pid);
    writeFiles(soak.root, { [`gate-${id}`]: "" });
    await runs(clusters, "frail", job, RegExp(`\\) ${id}`));
  },

  async managedJobThatLosesItsNode({ aloft: { jobs }, root }, { id }) {
    const mark = join(root, `ran-${id}`);
    const { job_id } = await jobs.launch(
      task(`if mkdir ${mark}; then ${WAITS}; fi; rmdir ${mark}; echo ${id}`),
    );
    const { pid, folder } = await waiter(jobs, job_id);
    assert.ok(folder.startsWith(`${root}/`));
    renameSync(folder, join(root, `lost-${id}`));
    assert.match(await text(jobs.logs(job_id)), RegExp(`\\) ${id}`));
    await jobs.wait(job_id);
    const [{ status, recovery_count }] = await jobs.list({ ids: [job_id] });
    assert.deepEqual([status, recovery_count], ["SUCCEEDED", 1]);
    await ends(pid);
  },

  async cancelledManagedJob({ aloft: { jobs }, remote }) {
    const { job_id } = await jobs.launch(task(WAITS));
    const { pid } = await waiter(remote.jobs, job_id);
    assert.deepEqual((await jobs.cancel([job_id])).cancelled, [job_id]);
    assert.equal((await remote.jobs.wait(job_id)).status, "CANCELLED");
    await ends(pid);
  },

  async tunnels(soak, { id, pick }) {
    for (const node of [0, 1]) {
      const ssh = await tunnel(soak, `${node}/ssh`);
      assert.match(String(await once(ssh, "data")), /^SSH-2\.0/);
      ssh.destroy();
      const port = await tunnel(soak, `${node}/ports/${soak.echoPort}`);
      const sent = id.repeat(1 + pick(2000));
      port.allowHalfOpen = true;
      assert.equal(await text(port.end(sent)), sent);
      (await tunnel(soak, `${node}/ports/${soak.echoPort}`)).destroy();
    }
  },

  async callsOverTcp({ remote, url }, { id }) {
    for (let count = 0; count < 10; count++) {
      const names = (await remote.clusters.list({ allUsers: true })).map(({ name }) => name);
      assert.ok(names.includes("steady"));
      await remote.jobs.list({ limit: 20, allUsers: true });
      await assert.rejects(remote.clusters.queue(`none-${id}-${count}`), { message: /none-/ });
    }
    const stranger = await fetch(`${url}/api/clusters`, { headers: { authorization: `Bearer aloft_${id}` } });
    assert.equal(stranger.status, 401, await stranger.text());
  },

  async traffic({ web, root }, { pick }) {
    async function client() {
      for (let count = 0; count < 25; count++) {
        const headers = pick(5) === 0 ? { connection: "close" } : {};
        assert.equal((await ask(web.endpoint, headers)).word, "web");
      }
    }
    await Promise.all([client(), client(), client(), client()]);
    const stream = (await fetch(`${web.endpoint}/stream?gate=${root}/stream-gate`)).body.getReader();
    await stream.read();
    await stream.cancel();
    // The replica's own handler ends only at its gate.
    writeFiles(root, { "stream-gate": "" });
    await setTimeout(100);
    rmSync(join(root, "stream-gate"));
  },

  /** A new service each time, as one whose replicas keep dying waits ever longer to replace them. */
  async serviceLife(soak, { id, pick }) {
    const { endpoint, balancer } = await serve(soak, `web-${id}`);
    const answer = () => until(() => ask(endpoint).catch(() => undefined), POLL_MS);
    const first = await answer();
    const victim = pick(2) === 0 ? balancer() : first.pid;
    process.kill(victim, "SIGKILL");
    await ends(victim);
    const second = await answer();
    assert.equal(second.id === first.id, victim !== first.pid);
    const pids = [balancer(), second.pid];
    await soak.aloft.services.down(`web-${id}`);
    await Promise.all(pids.map(ends));
  },
};
