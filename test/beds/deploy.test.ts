// `api deploy` onto a host that has a real sshd, and neither Node.js nor the internet.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { parse, stringify } from "yaml";
import { useBareMachines } from "../support/bare-machines.ts";
import { installation } from "../support/installation.ts";
import { writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { host, poolFile } from "./bed.ts";

const OWN = { env: { ALOFT_ENDPOINT: "local" } };
const SECRET = "open 'sesame' $HOME";
/** Keep the deployed server, too, from looking for a metadata service or for prices. */
const ISOLATING = ["AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "ALOFT_CATALOG_DIR"];
const NODE = "~/.aloft-nodes/*/";

function allBytes(folder) {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true });
  const files = entries.filter((entry) => entry.isFile() && entry.name !== "login.json");
  return files.map((entry) => readFileSync(join(entry.parentPath, entry.name), "latin1")).join("");
}

test("a deployed server recovers a job with the laptop off, outlives crashes and upgrades, and is guarded", async () => {
  useBareMachines();
  const [box, worker] = await Promise.all([host(), host()]);
  const laptop = installation({ env: { USER: "ann", MY_KEY: SECRET } });
  onTestFinished(() => void Object.assign(laptop.env, OWN.env));
  const pools = { office: parse(poolFile([box])).lab, lab: parse(poolFile([worker])).lab };
  writeFiles(laptop.home, { "ssh_node_pools.yaml": stringify(pools) });
  writeFiles(laptop.userHome, { ".aws/config": "[default]\nregion = us-east-1\n" });
  const serverPid = async () =>
    JSON.parse(await box.sh(`${NODE}.local/bin/aloft api info -o json`)).server.pid;
  const job = async () => (await laptop.json(["jobs", "queue"]))[0];
  const starts = async () => (await worker.sh("cat /tmp/starts 2>/dev/null | wc -l")).trim();

  // Yes to the pools, no to AWS, and yes to going ahead.
  const variables = ["MY_KEY", ...ISOLATING].flatMap((name) => ["--secret", name]);
  const first = await laptop.ok(["api", "deploy", "--infra", "ssh/office", ...variables, "-o", "json"], {
    input: "y\nn\ny\n",
  });
  const deployed = JSON.parse(first.stdout);
  const endpoint = `https://${box.ip}:46590`;
  expect(deployed).toMatchObject({ endpoint, user: "ann", copied: ["ssh"], enabled_infra: ["ssh"] });
  expect(first.stderr).toContain(`aloft api login -e ${endpoint} --ca-file aloft-server.pem`);
  expect(await box.sh(`ls -A ${NODE}`)).not.toContain(".aws");
  expect(Object.keys(parse(await box.sh(`cat ${NODE}.aloft/ssh_node_pools.yaml`)))).toEqual(["lab"]);
  const pid = await serverPid();
  expect(await box.sh(`tr '\\0' '\\n' </proc/${pid}/environ`)).toContain(`MY_KEY=${SECRET}`);

  const { token } = JSON.parse(readFileSync(join(laptop.home, "login.json"), "utf8"));
  const seen = first.stdout + first.stderr + allBytes(laptop.home) + (await box.processes()).join("\n");
  for (const secret of [token, "sesame"]) expect(seen.includes(secret)).toBe(false);
  expect(await box.sh(`grep -rlF -- ${token} ${NODE} || true`)).toBe("");

  await laptop.ok(["api", "stop"]);
  const script = "echo $HOME >>/tmp/starts; until [ -e /tmp/go ]; do sleep 0.1; done";
  await laptop.ok(["jobs", "launch", "-y", "-d", "--infra", "ssh/lab", script]);
  await until(async () => (await starts()) === "1");
  // With no command from the laptop, the server must come back, and see that the job's node is lost.
  await box.sh(`kill -9 ${pid}`);
  // The node's agent may still be writing there.
  await worker.sh('node=$(cat /tmp/starts); until rm -rf "$node"; do sleep 0.1; done');
  await until(async () => (await starts()) === "2");
  expect(await job()).toMatchObject({ recovery_count: 1, user_name: "ann" });

  const refusal = await laptop.run(["down", "-y", "aloft-server"], OWN);
  expect(refusal.stderr).toContain("hosts an Aloft server, which has 1 cluster, 1 managed job");
  const autodown = await laptop.run(["autostop", "-y", "--down", "aloft-server"], OWN);
  expect([refusal.code, autodown.code]).toEqual([1, 1]);

  await box.crash();
  await box.boot();
  await laptop.ok(["status", "-r", "aloft-server"], OWN);
  await until(async () => (await box.processes()).some((line) => line.includes("server.cjs")));

  await box.sh(`cd ${NODE}; echo 'log: {keep: 7} # mine' >>.aloft/server.yaml`);
  const certificate = readFileSync(deployed.ca_file, "utf8");
  const failed = await laptop.run(["api", "deploy", "-y", "--port", "81", "--secret", "MY_KEY=another"]);
  expect([failed.code, failed.stderr]).toEqual([1, expect.stringMatching(/port 81.*runs again as it was/s)]);
  expect(await job()).toMatchObject({ recovery_count: 1 });
  const before = await serverPid();
  expect(await box.sh(`tr '\\0' '\\n' </proc/${before}/environ`)).toContain(`MY_KEY=${SECRET}`);
  expect(await laptop.json(["api", "deploy", "-y"])).toMatchObject({ endpoint, upgraded: true, copied: [] });
  expect(await serverPid()).not.toBe(before);
  expect(readFileSync(deployed.ca_file, "utf8")).toBe(certificate);
  expect(await laptop.json(["tokens", "list"])).toHaveLength(1);
  expect(await box.sh(`cat ${NODE}.aloft/server.yaml`)).toContain("# mine");
  await worker.sh("touch /tmp/go");
  await until(async () => (await job()).schedule_state === "DONE");
  expect(await job()).toMatchObject({ status: "SUCCEEDED", recovery_count: 1 });

  await laptop.ok(["down", "-y", "aloft-server"], OWN);
  await until(async () => (await box.processes()).length === 0);
}, 240_000);
