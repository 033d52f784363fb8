// Named storage with no cloud account, where a bucket is a folder.
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { gate, jobLines } from "../support/gates.ts";
import { installation } from "../support/installation.ts";
import { managed } from "../support/managed.ts";
import { writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";

function storageUser(files = {}) {
  const user = installation({ files });
  let count = 0;
  return {
    ...user,
    /** Writes the tasks to a file, and gives its name. */
    file(...tasks) {
      const name = `task-${++count}.yaml`;
      writeFiles(user.project, { [name]: tasks.map((task) => stringify(task)).join("---\n") });
      return name;
    },
    inBucket: (...path) => join(user.home, "buckets", ...path),
    listed: () => user.json(["storage", "ls"]),
  };
}

test("a bucket is announced, filled, kept through a stop and a removal, and deleted only when it is free", async () => {
  const user = storageUser({ "data/a.txt": "alpha", "data/skip.tmp": "", "data/.skyignore": "*.tmp" });
  const task = user.file({
    file_mounts: {
      "~/data": { name: "data", source: "data" },
      "~/copy": { name: "data", mode: "COPY" },
      "~/part": { name: "data", _bucket_sub_path: "runs/1" },
    },
    run: "echo $(ls ~/copy) $(cat ~/data/a.txt); echo out >~/part/result",
  });
  const preview = await user.json(["launch", "--dryrun", task]);
  expect(preview).toMatchObject({ new_buckets: ["local://data"], candidates: [{ cloud: "local" }] });
  expect((await user.ok(["plan", task])).stdout).toMatch(
    /folder on this machine.*local:\/\/data will be created/s,
  );
  const declined = await user.run(["launch", "-c", "c", task], { input: "n\n" });
  expect(declined.stderr).toContain("This creates the bucket local://data.");
  expect([await user.listed(), existsSync(user.inBucket())]).toEqual([[], false]);

  expect(jobLines((await user.ok(["launch", "-yc", "c", task])).stdout)).toEqual(["a.txt runs alpha"]);
  expect(await user.listed()).toMatchObject([
    { name: "data", store: "LOCAL", status: "READY", path: user.inBucket("data"), usedby_clusters: ["c"] },
  ]);
  await user.ok(["stop", "-y", "c"]);
  const refused = await user.run(["storage", "delete", "-y", "data", "-o", "json"]);
  expect([refused.code, JSON.parse(refused.stdout)]).toMatchObject([
    1,
    [{ failure: { code: "storage_in_use" } }],
  ]);
  await user.ok(["start", "-y", "c"]);
  expect(jobLines((await user.ok(["exec", "c", "cat ~/part/result"])).stdout)).toEqual(["out"]);
  const elsewhere = user.file({ file_mounts: { "~/other": { name: "data" } }, run: "true" });
  expect((await user.run(["exec", "c", elsewhere])).stderr).toContain("has no bucket at ~/other");

  await user.ok(["down", "-y", "c"]);
  expect(readFileSync(user.inBucket("data/runs/1/result"), "utf8")).toBe("out\n");
  const asked = await user.run(["storage", "delete", "d*", "none"], { input: "y\n" });
  expect(asked.stderr).toMatch(/no bucket named none.*Deleting local:\/\/data, data included/s);
  expect([asked.code, await user.listed(), existsSync(user.inBucket("data"))]).toEqual([0, [], false]);
});

test("what cannot work is refused before anything is made", async () => {
  const user = storageUser();
  const refusals = [
    [{ mode: "MOUNT" }, "has no `name`"],
    [{ name: "Bad Name" }, "does not allow a bucket named"],
    [{ name: "data", source: "missing" }, "does not exist"],
    [{ name: "data", mode: "COPY" }, "nothing to copy"],
    [{ name: "data", store: "ibm" }, "cannot use the store `ibm`"],
    [{ name: "data" }, "no store for a bucket that nodes on ssh can reach", { infra: "ssh" }],
    [{ name: "data" }, "Only `local` was tried, since the storage data", { cpus: 100_000 }],
  ];
  for (const [entry, reason, resources] of refusals) {
    const task = user.file({ resources, file_mounts: { "~/data": entry }, run: "true" });
    expect(await user.run(["launch", "-y", task])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(reason),
    });
  }
  expect([await user.json(["status"]), await user.listed()]).toEqual([[], []]);
});

test("check tells which stores have a login, and how to set one up", async () => {
  const user = installation({ config: "allowed_clouds: [local, cloudflare]" });
  const before = await user.run(["check", "cloudflare"]);
  expect([before.code, before.stdout]).toEqual([1, expect.stringContaining(".cloudflare/r2.credentials")]);
  const isListed = async () => "Cloudflare" in (await user.json(["check"])).default;
  expect(await isListed()).toBe(false);
  writeFiles(user.userHome, {
    ".cloudflare/r2.credentials": "[r2]\naws_access_key_id = key\n",
    ".cloudflare/accountid": "account",
  });
  expect(await isListed()).toBe(true);
  expect(await user.json(["check", "cloudflare"])).toEqual({ default: { Cloudflare: ["storage"] } });
});

test("a job never runs on a folder that a failed launch should have mounted", async () => {
  const user = storageUser();
  await user.ok(["launch", "-yc", "c", "mkdir ~/out; touch ~/out/mine"]);
  const failed = await user.run([
    "launch",
    "-yc",
    "c",
    user.file({ file_mounts: { "~/out": { name: "out" } } }),
  ]);
  expect(failed).toMatchObject({ code: 1, stderr: expect.stringContaining("aloft down c") });
  expect((await user.run(["exec", "c", "touch ~/out/result"])).code).toBe(1);
  await user.ok(["shell", "c", "--", "rm ~/out/mine"]);
  await user.ok(["exec", "c", "touch ~/out/result"]);
  expect(existsSync(user.inBucket("out/result"))).toBe(true);
});

test("persistent: false deletes a bucket after an autodown, but none that was to be kept or is not Aloft's", async () => {
  const user = storageUser();
  writeFiles(user.inBucket(), { "theirs/file": "precious" });
  await user.ok(["launch", "-yc", "c", user.file({ file_mounts: { "~/kept": { name: "kept" } } })]);
  const entries = ["kept", "theirs", "scratch"].map((name) => [`~/${name}`, { name, persistent: false }]);
  const { stderr } = await user.ok([
    "launch",
    "-yc",
    "c",
    user.file({ file_mounts: Object.fromEntries(entries) }),
  ]);
  expect(stderr).toMatch(/not delete local:\/\/kept.*not delete local:\/\/theirs/s);
  expect((await user.ok(["launch", "-yc", "c", "true"])).stderr).toContain("no longer mounted at ~/scratch");
  expect((await user.listed()).find(({ name }) => name === "scratch")).toMatchObject({
    usedby_clusters: ["c"],
  });

  await user.ok(["autostop", "-y", "-i", "0", "--down", "c"]);
  await user.killServer();
  await until(async () => (await user.json(["status", "--refresh"])).length === 0);
  await until(async () => (await user.listed()).length === 1);
  const exist = ["kept", "theirs/file", "scratch"].map((path) => existsSync(user.inBucket(path)));
  expect(exist).toEqual([true, true, false]);
});

test("a temporary bucket lasts through a pipeline and its recovery, and has its source as it was submitted", async () => {
  const user = storageUser({ "in/seed": "first\n" });
  const jobs = managed(user);
  const go = gate(user);
  const mounts = (more = {}) => ({ "~/work": { name: "work", persistent: false, ...more } });
  const id = await jobs.submit(
    user.file(
      { name: "line" },
      {
        name: "one",
        file_mounts: mounts({ source: "in" }),
        run: `echo try >>~/work/seed; echo began; ${go.wait}`,
      },
      { name: "two", file_mounts: mounts({ mode: "COPY" }), run: "echo got $(cat ~/work/seed)" },
    ),
  );
  rmSync(join(user.project, "in"), { recursive: true });
  await until(async () => (await jobs.log(id, "0")).includes("began"));
  expect((await user.run(["storage", "delete", "-y", "work"])).stderr).toContain(`managed job ${id}`);
  jobs.lose((await jobs.nodes(id))[0]);
  await jobs.when(id, (row) => row.recovery_count === 1 && row.status === "RUNNING");
  go.open();
  await jobs.done(id);
  expect(await jobs.log(id, "1")).toContain("got first try try");
  await until(async () => (await user.listed()).length === 0);
  expect(existsSync(user.inBucket("work"))).toBe(false);
});

test("an array shares its bucket, and a retry makes a temporary one anew", async () => {
  const user = storageUser({ "in/seed": "seed" });
  const jobs = managed(user);
  const file_mounts = { "~/work": { name: "work", source: "in", persistent: false } };
  const task = user.file({ file_mounts, run: "echo has $(cat ~/work/seed); exit 3" });
  const { job_ids: ids } = await user.json([
    "jobs",
    "launch",
    "-y",
    task,
    "--num-jobs",
    "2",
    "--max-parallel",
    "1",
  ]);
  for (const id of ids) {
    await jobs.done(id);
    expect(await jobs.log(id)).toContain("has seed");
  }
  await until(async () => (await user.listed()).length === 0);
  const again = await user.run(["jobs", "retry", "-y", `${ids[0]}`]);
  expect(again).toMatchObject({
    stdout: expect.stringContaining("has seed"),
    stderr: expect.stringContaining("made anew"),
  });
});
