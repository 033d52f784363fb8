import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { installation } from "../support/installation.ts";
import { until } from "../support/until.ts";

const TASK = `
workdir: .
setup: echo ready > ~/setup-done
run: echo "rank $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES, $(cat ~/setup-done), $(cat data), $(ssh -n c.0.aloft cat kept)"
`;

test("a cluster grows under a running job, and shrinks once its workers are free", async () => {
  const user = installation({ files: { "task.yaml": TASK, data: "synced" } });
  const gate = join(user.root, "gate");
  const waiting = `until [ -e ${gate} ]; do sleep 0.05; done`;
  const resize = (nodes, ...rest) => ["launch", "-c", "c", "--resize", "--num-nodes", `${nodes}`, ...rest];
  const aliases = () => readFileSync(join(user.home, "ssh", "config"), "utf8");
  await user.ok(["launch", "-y", "-d", "-c", "c", "--infra", "local", `echo same head > ~/kept; ${waiting}`]);

  const { stdout } = await user.ok(resize(3, "-y", "task.yaml"));
  for (const rank of [0, 1, 2]) expect(stdout).toContain(`rank ${rank} of 3, ready, synced, same head`);
  expect(aliases()).toContain("c-worker2");

  const forgetful = await user.run(["launch", "-y", "-c", "c", "--resize", "true"]);
  expect(forgetful).toMatchObject({ code: 2, stderr: expect.stringContaining("--num-nodes") });
  await user.ok(["exec", "c", "-d", "--num-nodes", "3", waiting]);
  const busy = await user.run(resize(2, "-y"));
  expect(busy).toMatchObject({ code: 1, stderr: expect.stringContaining("job 3 needs worker2") });
  writeFileSync(gate, "");
  await user.ok(["logs", "c", "3"]);

  const home = (await user.ok(["shell", "c", "-w", "2", "--", "echo $HOME"])).stdout.trim();
  const declined = await user.run(resize(1), { input: "n\n" });
  expect(declined.stdout + declined.stderr).toContain("deletes worker1, worker2, and their disks");
  expect(existsSync(home)).toBe(true);
  await user.ok(resize(1, "-y"));
  expect(existsSync(home)).toBe(false);
  expect(aliases()).not.toContain("c-worker");
  expect((await user.ok(["logs", "c", "2"])).stdout).toContain("rank 2 of 3");
  expect((await user.ok(resize(2, "-y", "task.yaml"))).stdout).toContain(
    "rank 1 of 2, ready, synced, same head",
  );
});

test("a growth gives the new node the buckets and spares the head's copy, and one that fails leaves nothing", async () => {
  const task = `
resources: {infra: local, accelerators: L4}
file_mounts: {~/live: {name: data, source: data}, ~/copy: {name: data, mode: COPY}}
run: echo changed >~/copy/a
`;
  const user = installation({
    files: { "task.yaml": task, "data/a": "original" },
    config: "local: {accelerators: {L4: 2}}",
  });
  const resize = (nodes, ...rest) => ["launch", "-yc", "c", "--resize", "--num-nodes", `${nodes}`, ...rest];
  await user.ok(["launch", "-yc", "c", "task.yaml"]);
  await user.ok(["stop", "-y", "c"]);

  // The second node is made before the third finds no GPU.
  const full = await user.run(resize(3));
  expect(full).toMatchObject({ code: 1, stderr: expect.stringContaining("keeps its 1 node") });
  expect(await user.cluster("c")).toMatchObject({ status: "STOPPED", nodes: 1 });
  const folders = readdirSync(join(user.home, "local", "nodes")).filter((name) => !name.includes("."));
  expect(folders).toEqual([expect.stringMatching(/-0$/)]);

  const { stdout } = await user.ok(resize(2, "echo $SKYPILOT_NODE_RANK: $(cat ~/copy/a) $(cat ~/live/a)"));
  for (const line of ["0: changed original", "1: original original"]) expect(stdout).toContain(line);
});

test("a yes does not count for a cluster that has changed, gone or come while the question was open", async () => {
  const user = installation();
  const resize = (nodes) => ["launch", "-c", "c", "--infra", "local", "--resize", "--num-nodes", `${nodes}`];
  await user.ok(["launch", "-yc", "c", "--infra", "local"]);
  const command = user.start(resize(2), { input: null });
  const asks = (text) => until(() => new RegExp(`${text}.* Proceed\\? \\S+ $`).test(command.stderr));

  await asks("This adds worker1");
  await user.ok([...resize(3), "-y"]);
  command.child.stdin.write("y\n");
  await asks("This deletes worker2, and its disk");
  await user.ok(["down", "-y", "c"]);
  command.child.stdin.write("y\n");
  await asks("Launching a new cluster c");
  await user.ok([...resize(3), "-y"]);
  command.child.stdin.write("y\n");
  await asks("This deletes worker2, and its disk");
  command.child.stdin.end("n\n");
  expect(await command.ended).toMatchObject({ code: 1, stderr: expect.stringContaining("Aborted") });
  expect(await user.cluster("c")).toMatchObject({ nodes: 3 });
});
