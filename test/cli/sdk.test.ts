// The built SDK, against a home's own server. test/package has it as it is installed.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { gate, jobLines } from "../support/gates.ts";
import { installation, ROOT } from "../support/installation.ts";

const sdk = createRequire(import.meta.url)(join(ROOT, "dist/sdk.cjs"));
const { Aloft, AloftError } = sdk;

async function joined(pieces) {
  let text = "";
  for await (const piece of pieces) text += piece;
  return text;
}

test("exports what it promises, and no more", () => {
  expect(Object.keys(sdk).sort()).toEqual(["Aloft", "AloftError"]);
  const aloft = new Aloft({ endpoint: "local" });
  const members = Object.entries(aloft).map(([group, calls]) => `${group}: ${Object.keys(calls).join(" ")}`);
  expect(members).toEqual([
    "clusters: list launch exec start stop down queue logs wait cancel why",
    "jobs: list launch logs wait cancel why",
    "services: list up update down",
  ]);
  expect(Object.getOwnPropertyNames(Aloft.prototype)).toEqual(["constructor", "info"]);

  const lists = readFileSync(join(ROOT, "src/sdk/index.ts"), "utf8").matchAll(
    /^export (?:type )?\{([^}]+)\}/gm,
  );
  const names = [...lists].flatMap(([, list]) => list.match(/[A-Z]\w+/g));
  expect(names.sort().join(" ")).toBe(
    "Aloft AloftError AloftOptions CallOptions Cluster Explanation Failure FailureClass Job JobExplanation " +
      "Launched LogOptions ManagedTask Progress ServerInfo ServiceInfo Task TaskOptions TimelineEvent",
  );
});

test("starts the server, lets its process exit, and runs tasks in each form", async () => {
  const user = installation({ files: { "task.yaml": "workdir: .\nrun: cat data\n", data: "from a file\n" } });
  const script = `import { Aloft } from "aloft"; console.log((await new Aloft().info()).status);`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", script], {
    cwd: ROOT,
    env: user.env,
  });
  expect(stdout).toBe("healthy\n");

  const { clusters, jobs, services } = new Aloft({ home: user.home });
  const cwd = user.project;
  const events = [];
  const first = await clusters.launch(
    "c",
    { file: "task.yaml" },
    { cwd, infra: "local", onEvent: (event) => events.push(event.type) },
  );
  expect(events).toContain("step");
  expect(jobLines(await joined(clusters.logs("c", first.job_id)))).toEqual(["from a file"]);

  const odd = `no: "é\u2028\u0085 #`;
  const spec = { envs: { ODD: odd, COUNTRY: "no" }, run: `echo $COUNTRY; printf %s "$ODD" | base64; exit 3` };
  const second = await clusters.exec("c", { spec }, { cwd });
  expect(await clusters.wait("c", second.job_id)).toMatchObject({ status: "FAILED", exit_codes: [3] });
  expect(jobLines(await joined(clusters.logs("c", second.job_id)))).toEqual([
    "no",
    Buffer.from(odd).toString("base64"),
  ]);

  const held = gate(user);
  const third = await clusters.exec("c", { yaml: `run: echo begun; ${held.wait}` }, { cwd });
  const stop = new AbortController();
  const waiting = clusters.wait("c", third.job_id, { signal: stop.signal }).catch((error) => error);
  await expect(async () => {
    for await (const _ of clusters.logs("c", third.job_id, { signal: stop.signal }))
      stop.abort(new Error("enough"));
  }).rejects.toThrow("enough");
  expect(await waiting).toBe(stop.signal.reason);
  await expect(clusters.down("c", { signal: stop.signal })).rejects.toThrow("enough");
  expect((await clusters.cancel("c", [])).cancelled).toEqual([]);
  expect((await clusters.cancel("c", [third.job_id])).cancelled).toEqual([third.job_id]);
  expect(await clusters.queue("c")).toHaveLength(3);

  const invalid = await clusters.exec("c", { yaml: "run: a\nnum_node: 2" }, { cwd }).catch((error) => error);
  expect(invalid).toBeInstanceOf(AloftError);
  expect(invalid.failure.problems).toMatchObject([{ file: "<yaml>", line: 2 }]);
  for (const task of ["task.yaml", { run: "true" }, { file: "a", yaml: "b" }, undefined]) {
    await expect(clusters.exec("c", task)).rejects.toMatchObject({ failure: { code: "usage" } });
  }

  const mistyped = clusters.launch("c", { yaml: "run: 'true'" }, { cwd, idleMinutes: 5 });
  await expect(mistyped).rejects.toThrow("no option named idleMinutes");
  await expect(joined(clusters.logs("c", 1, { lines: 5 }))).rejects.toThrow("no option named lines");
  expect(() => new Aloft({ url: "https://aloft.example.com" })).toThrow("no option named url");
  expect(await clusters.list({ names: [] })).toEqual([]);

  await clusters.stop("c");
  expect(await clusters.list()).toMatchObject([{ status: "STOPPED" }]);
  await clusters.start("c");
  expect((await clusters.why("c")).status).toBe("UP");
  await clusters.down("c");
  await clusters.down("c");
  expect(await clusters.list()).toEqual([]);

  const { job_id } = await jobs.launch({ yaml: "run: echo managed" }, { cwd, infra: "local" });
  const ended = await jobs.wait(job_id);
  expect(ended.status).toBe("SUCCEEDED");
  expect(ended.events).toEqual((await jobs.why(job_id)).events.slice(0, ended.events.length));
  expect(await joined(jobs.logs(job_id))).toContain("managed");
  expect(await jobs.list({ statuses: ["SUCCEEDED"] })).toMatchObject([{ job_id }]);
  expect((await jobs.cancel([job_id])).cancelled).toEqual([]);

  const service = {
    spec: {
      service: { readiness_probe: "/", replicas: 1 },
      resources: { infra: "local", ports: 8080 },
      run: held.wait,
    },
  };
  expect(await services.up("s", service, { cwd })).toEqual({
    version: 1,
    endpoint: expect.stringMatching(/^http:/),
  });
  expect((await services.update("s", service, { cwd, envs: { A: "b" } })).version).toBe(2);
  expect(await services.list()).toMatchObject([{ name: "s" }]);
  expect(await services.list({ names: [] })).toEqual([]);
  await services.down("s");
  expect(await services.list()).toEqual([]);
});
