// Bad days that take root to bring about: full disks, and a user who is not root.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { gate, jobLines, journal } from "../support/gates.ts";
import { installation, ROOT } from "../support/installation.ts";
import { managed } from "../support/managed.ts";
import { scratch } from "../support/scratch.ts";
import { until } from "../support/until.ts";

/** A user whose commands run in a mount namespace of their own, where folders of the home can be small disks. */
async function userWithDisks(options = {}) {
  const holder = spawn("unshare", ["--mount", "sh", "-c", "echo; exec cat"]);
  onTestFinished(() => void holder.kill());
  await once(holder.stdout, "data");
  const enter = ["--target", String(holder.pid), "--mount"];
  const user = installation({ ...options, wrapper: ["nsenter", ...enter] });
  function disk(folder, megabytes) {
    const path = join(user.home, folder);
    const mount = `mkdir -p "$0" && mount -t tmpfs -o size=${megabytes}m,mode=700 disk "$0"`;
    execFileSync("nsenter", [...enter, "sh", "-c", mount, path]);
    const inside = (name) => `/proc/${holder.pid}/root${path}/${name}`;
    const filler = inside(".filler");
    const fill = () => writeFileSync(filler, Buffer.alloc(megabytes * 2 ** 20), { flag: "a" });
    return {
      fill: () => expect(fill).toThrow("ENOSPC"),
      free: () => rmSync(filler),
      remove: (name) => rmSync(inside(name), { recursive: true }),
    };
  }
  return { user, disk };
}

test("on the server's full disk nothing is launched, all can be removed, and a job's log catches up", async () => {
  const { user, disk } = await userWithDisks();
  // Logs are saved only while 256 MB are free.
  const own = disk("", 280);
  disk("local", 16);
  const [jobs, print, end] = [managed(user), gate(user, "print"), gate(user, "end")];
  await user.ok(["api", "start", "--port", "0"]);
  await user.ok(["launch", "-y", "-c", "a"]);
  await jobs.submit("--num-jobs", "2", `${print.wait}; seq 5000; ${end.wait}; echo last`);
  for (const id of [1, 2]) await jobs.reaches(id, "RUNNING");

  own.fill();
  print.open();
  const refused = await user.run(["launch", "-y", "-c", "b"]);
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining("Aloft's state is full")]);
  await until(async () => JSON.stringify(await jobs.why(1)).includes("output cannot be saved"));
  await user.killServer();
  await user.ok(["down", "-y", "a"]);
  await user.ok(["jobs", "cancel", "-y", "2"]);
  expect((await jobs.done(2)).status).toBe("CANCELLED");

  own.free();
  end.open();
  expect(await jobs.done(1)).toMatchObject({ status: "SUCCEEDED", recovery_count: 0 });
  const { stdout } = await user.ok(["jobs", "logs", "1", "--no-follow"]);
  const lines = jobLines(stdout);
  expect([lines.length, lines.at(-1)], JSON.stringify(await jobs.why(1))).toEqual([5001, "last"]);
  expect(await user.json(["status"])).toEqual([]);
});

test("on a node's full disk a job keeps its exit code, and the cluster can be started and removed", async () => {
  const { user, disk } = await userWithDisks();
  const nodes = disk("local/nodes", 4);
  const [end, begun] = [gate(user), journal(user)];
  writeFileSync(join(user.project, "data"), Buffer.alloc(100_000));
  const hooks = [{ run: `echo saving && ${begun.write("saved")}`, events: ["stop"] }];
  const run = `${begun.write("begun")}; ${end.wait}; seq 5000`;
  const task = join(user.project, "t.yaml");
  writeFileSync(task, JSON.stringify({ config: { hooks }, run }));
  await user.ok(["launch", "-y", "-d", "-c", "a", task]);
  await user.ok(["exec", "-d", "a", `${begun.write("begun")}; ${end.wait}; exit 7`]);
  await begun.has(2);

  nodes.fill();
  for (const [args, words] of [
    [["launch", "-y", "-c", "b"], "The disk is full."],
    [["exec", "a", "true"], "The node's disk is full."],
    [["exec", "a", "--workdir", user.project, "true"], "on the node. The disk is full."],
  ]) {
    const { code, stderr } = await user.run(args);
    expect([code, stderr]).toEqual([1, expect.stringContaining(words)]);
  }
  end.open();
  expect(await user.ok(["logs", "a", "1"])).toMatchObject({
    stdout: expect.stringContaining("SUCCEEDED"),
    stderr: expect.stringContaining("The disk was full or failing, so output may be missing."),
  });
  expect((await user.run(["logs", "a", "2"])).stderr).toMatch(/exit code 7\. .* disk was full/);
  const [node] = (await user.cluster("a")).node_info;

  nodes.fill();
  expect((await user.ok(["stop", "-y", "a"])).stderr).toContain("ran, and its output was dropped");
  await begun.has(3);
  // The next agent then has more to complain of than its log has room for.
  nodes.remove(join(node.id, ".aloft-node", "tools"));
  nodes.fill();
  await user.ok(["start", "-y", "a"]);
  expect((await user.job("a", 1)).status).toBe("SUCCEEDED");
  nodes.fill();
  await user.ok(["autostop", "-y", "-i", "5", "a"]);
  await user.ok(["down", "-y", "a"]);
  expect(await user.json(["status"])).toEqual([]);
});

test("a job that lost output to a full disk says on which node, though the disk has room again", async () => {
  const { user, disk } = await userWithDisks();
  const nodes = disk("local/nodes", 4);
  const [jobs, print, end, steps] = [managed(user), gate(user, "print"), gate(user, "end"), journal(user)];
  // More than a pipe holds, so it ends only once the log has refused some.
  const output = "if ((SKYPILOT_NODE_RANK == 1)); then seq 100000; fi";
  const run = [steps.write("begun"), print.wait, output, steps.write("printed"), end.wait].join("; ");
  await jobs.submit("--num-nodes", "2", run);
  await steps.has(2);
  nodes.fill();
  print.open();
  await steps.has(4);
  nodes.free();
  end.open();
  expect((await jobs.done(1)).status).toBe("SUCCEEDED");
  const warnings = (await jobs.why(1)).events.filter(({ type }) => type === "warning");
  expect(warnings).toMatchObject([
    { message: "The disk was full or failing on worker1, so output may be missing." },
  ]);
});

test("a user who is not root, with an awkward home and a read-only installation, has a usual day", async () => {
  // Only root can enter the bed's own temporary folder.
  vi.stubEnv("TMPDIR", "/tmp");
  onTestFinished(() => vi.unstubAllEnvs());
  const installed = scratch();
  const binding = ["libsql", "@libsql", "@neon-rs", "detect-libc"].map((name) => `node_modules/${name}`);
  for (const part of ["bin", "dist", ...binding])
    cpSync(join(ROOT, part), join(installed, part), { recursive: true, dereference: true });
  execFileSync("chmod", ["-R", "a+rX,go-w", installed]);
  const asNobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
  const user = installation({
    homeName: `Zoë's "100%" $home 日本 ${"x".repeat(100)}`,
    wrapper: asNobody,
    cli: join(installed, "bin", "aloft"),
    files: {
      data: "carried\n",
      "t.yaml": "workdir: .\nfile_mounts: {~/copy: data}\nrun: id -u; cat data ~/copy",
    },
  });
  execFileSync("chown", ["-R", "65534", user.root]);

  const { stdout } = await user.ok(["launch", "-y", "-c", "a", "t.yaml"]);
  expect(jobLines(stdout)).toEqual(["65534", "carried", "carried"]);
  const ssh = [...asNobody.slice(1), "ssh", "-F", join(user.home, "ssh", "config"), "a", "cat copy"];
  // As after `sudo -u` in root's own home.
  const cwd = scratch();
  execFileSync("chmod", ["700", cwd]);
  expect(execFileSync("setpriv", ssh, { cwd, env: user.env, encoding: "utf8" })).toBe("carried\n");
  expect((await user.ok(["status"], { cwd })).stdout).toMatch(/^a .* UP/m);
  const refused = await user.run(["status"], { env: { ALOFT_HOME: join(installed, "home") } });
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining(`denied, mkdir '${installed}`)]);
});
