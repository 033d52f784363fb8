import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { FAULTS } from "./frame/faults.ts";
import { runSeed, WORKLOADS } from "./run.ts";
import { SAFEGUARDS } from "./safeguards.mjs";

const PROGRAM = fileURLToPath(new URL("simulate.mjs", import.meta.url));

function simulate(...args: string[]): Promise<{ code: unknown; stdout: string; stderr: string }> {
  return new Promise((resolve) => {
    execFile(process.execPath, [PROGRAM, ...args], (error, stdout, stderr) =>
      resolve({ code: error ? error.code : 0, stdout, stderr }),
    );
  });
}

test("1,000 seeds pass, and between them meet every fault", { timeout: 600_000 }, async () => {
  const { code, stdout } = await simulate("--seeds", "1000");
  expect(stdout).toContain("1000 of 1000 seeds passed");
  expect(code).toBe(0);
  for (const fault of Object.keys(FAULTS)) expect(stdout).toContain(` fault ${fault}\n`);
  for (const point of ["commit", "create", "start", "stop", "delete"])
    for (const side of ["before", "after"]) expect(stdout).toContain(` crash ${side} ${point}\n`);
  for (const kind of ["launch", "exec", "start", "stop", "down", "autostop"])
    for (const end of ["SUCCEEDED", "FAILED"]) expect(stdout).toContain(` request ${kind} ${end}\n`);
});

test("300 seeds of managed jobs pass, and meet every ending and loss", { timeout: 600_000 }, async () => {
  const { code, stdout } = await simulate("--workload", "jobs", "--seeds", "300");
  expect(stdout).toContain("300 of 300 seeds passed");
  expect(code).toBe(0);
  for (const end of [
    "SUCCEEDED",
    "FAILED",
    "FAILED_SETUP",
    "FAILED_PRECHECKS",
    "FAILED_NO_RESOURCE",
    "CANCELLED",
  ])
    expect(stdout).toContain(` job ${end}\n`);
  for (const loss of ["machine_lost", "preempted"]) expect(stdout).toContain(` recovery from ${loss}\n`);
});

test("25 seeds of services pass, and meet every ending of a replica", { timeout: 600_000 }, async () => {
  const { code, stdout } = await simulate("--workload", "services", "--seeds", "25");
  expect(stdout).toContain("25 of 25 seeds passed");
  expect(code).toBe(0);
  for (const end of ["FAILED", "FAILED_INITIAL_DELAY", "FAILED_PROBING", "FAILED_PROVISION", "PREEMPTED"])
    expect(stdout).toContain(` replica ${end}\n`);
  for (const mode of ["rolling", "blue_green"]) expect(stdout).toContain(` update ${mode} done\n`);
});

test.for([
  [15913, "a head is lost before the job reaches it, and the provider cannot be asked"],
  [17905, "a late create makes a second head after the job has ended"],
])("rare seed %i of managed jobs passes: %s", async ([seed]) => {
  expect((await simulate("--workload", "jobs", "--seed", String(seed))).code).toBe(0);
});

test.for(Object.entries(WORKLOADS))(
  "a seed of %s replays exactly, in any order or process",
  async ([name, workload]) => {
    const traces = new Map<number, string>();
    const seeds = Array.from({ length: workload.hasServices ? 3 : 20 }, (_, index) => index + 1);
    for (const seed of seeds) traces.set(seed, (await runSeed(seed, workload)).trace.join("\n"));
    expect(new Set(traces.values()).size).toBe(seeds.length);
    for (const seed of seeds.toReversed())
      expect((await runSeed(seed, workload)).trace.join("\n")).toBe(traces.get(seed));
    expect((await simulate("--workload", name, "--seed", "3")).stdout).toBe(
      `${traces.get(3)}\nSeed 3 passed.\n`,
    );
  },
);

test.for(Object.entries(SAFEGUARDS))(
  "without %s, a seed fails",
  { timeout: 600_000 },
  async ([name, { breaks, workload = "clusters", from = 1 }]) => {
    const { code, stdout, stderr } = await simulate(
      "--workload",
      workload,
      "--break",
      name,
      "--from",
      String(from),
      "--max-failures",
      "1",
    );
    expect(stderr + stdout).toMatch(new RegExp(`failed: (${breaks}): `));
    expect(code).toBe(1);
  },
);

test("a bad flag is refused", async () => {
  expect(await simulate("--seeds", "many")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("whole number"),
  });
  expect(await simulate("--break", "x")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("ever-up"),
  });
});
