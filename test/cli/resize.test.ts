import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { installation } from "../support/installation.ts";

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
