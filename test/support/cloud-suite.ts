// What the CLI must do on every cloud, end to end. `cloudSuite("aws", setUp)` runs it on a stand-in, from a file in
// test/beds. `setUp` is called in each test, before the user exists, and gives:
//
//   env, config?, homeFiles?   what a user needs to reach the account: variables (ALOFT_CATALOG_DIR among them),
//                              config.yaml as an object, and files under their home folder
//   instances()                `{ state: "running" | "stopped" | other, host }` for each that exists; see instances.ts
//   leftovers()                a name for everything that was made for a cluster and is still there
//   warn(instance)             has the metadata service give a preemption notice
//   preempt(instance)          takes it away, as the cloud would
//
// Any of them may be async. The catalog must have a CPU machine of the default size, on demand and as spot.
// On a real account (`{ isLive: true }`, from test/live/CLOUD.test.ts) the last two, and `host`, are not needed.
import { describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { useBareMachines } from "./bare-machines.ts";
import { installation } from "./installation.ts";
import { writeFiles } from "./scratch.ts";
import { slowlyUntil, until } from "./until.ts";

/** A user of the built CLI with that account. `config` is merged over the account's, section by section. */
export function cloudUser(account, { config = {}, env = {}, ...options } = {}) {
  const settings = { provision: { ssh_timeout: 3 }, ...account.config };
  for (const [key, value] of Object.entries(config))
    settings[key] = Array.isArray(value) ? value : { ...settings[key], ...value };
  const user = installation({ config: stringify(settings), env: { ...account.env, ...env }, ...options });
  writeFiles(user.userHome, account.homeFiles ?? {});
  return user;
}

export function cloudSuite(cloud, setUp, { isLive = false } = {}) {
  const eventually = isLive ? slowlyUntil : until;
  const small = ["--infra", cloud, ...(isLive ? ["--cpus", "2+", "--disk-size", "50"] : [])];
  const launch = ["launch", "-y", "-c", "c", ...small];

  async function begin(options = {}) {
    const account = await setUp();
    const states = async () => (await account.instances()).map(({ state }) => state).join();
    const reach = (wanted) => eventually(async () => (await states()) === wanted);
    return { account, states, reach, user: cloudUser(account, options) };
  }

  describe(`the CLI on ${cloud}`, () => {
    test("launches two nodes, runs jobs, keeps the disk through a stop, and leaves nothing behind", async () => {
      useBareMachines();
      const { account, user, states } = await begin({ files: { "data.txt": "synced\n" } });
      expect((await user.ok(["check", cloud])).stdout).toMatch(/enabled/i);
      const script = 'cat data.txt; echo "rank $SKYPILOT_NODE_RANK" | tee ~/kept; sudo -n true';
      const { stdout } = await user.ok([...launch, "--num-nodes", "2", "--workdir", ".", script]);
      for (const line of ["synced", "rank 0", "rank 1"]) expect(stdout).toContain(line);
      expect(await states()).toBe("running,running");

      await user.ok(["stop", "-y", "c"]);
      expect(await states()).toBe("stopped,stopped");
      expect((await user.cluster("c", "--refresh")).status).toBe("STOPPED");
      await user.ok(["start", "-y", "c"]);
      const kept = 'grep -x "rank $SKYPILOT_NODE_RANK" ~/kept';
      expect((await user.ok(["exec", "c", "--num-nodes", "2", kept])).stdout).toContain("rank 1");

      await user.ok(["down", "-y", "c"]);
      expect(await states()).toBe("");
      expect(await account.leftovers()).toEqual([]);
    });

    test("stops itself, and later removes itself, with the server off", async () => {
      const { account, user, reach } = await begin();
      const idle = async (...flags) => {
        await user.ok(["autostop", "-y", "-i", "0", ...flags, "c"]);
        await user.killServer();
      };
      await user.ok([...launch, "--num-nodes", "2"]);
      await idle();
      await reach("stopped,stopped");
      await eventually(async () => (await user.cluster("c", "--refresh")).status === "STOPPED");

      await user.ok(["start", "-y", "c"]);
      await user.ok(["exec", "c", "true"]);
      await idle("--down");
      await reach("");
      await eventually(async () => !(await user.cluster("c", "--refresh")));
      expect(await account.leftovers()).toEqual([]);
    });

    test("learns how a managed job ended from a cluster that has removed itself", async () => {
      const { account, user, reach } = await begin({ config: { jobs: { autodown_seconds: 1 } } });
      const script = `sleep ${isLive ? 30 : 5}; echo "the $((6 * 7)) end"`;
      const { stderr } = await user.ok(["jobs", "launch", "-y", "-d", ...small, script]);
      expect(stderr).toContain("aloft api deploy");
      const job = async () => (await user.managedTasks())[0];
      await eventually(async () => (await job()).status === "RUNNING");
      await user.killServer();
      await reach("");

      await eventually(async () => (await job()).schedule_state === "DONE");
      expect(await job()).toMatchObject({ status: "SUCCEEDED", recovery_count: 0 });
      expect((await user.ok(["jobs", "logs", "1"])).stdout).toContain("the 42 end");
      expect(await account.leftovers()).toEqual([]);
    });

    if (isLive) return;

    test("still removes itself after a reboot that the server never saw", async () => {
      const { account, user, reach } = await begin();
      await user.ok([...launch, "-d", "sleep 1000"]);
      await user.jobReaches("c", 1, "RUNNING");
      await user.ok(["autostop", "-y", "-i", "0", "--down", "c"]);
      await user.killServer();
      await (await account.instances())[0].host.reboot();
      await reach("");
    });

    test("passes a preemption notice on to a managed job, and recovers it", async () => {
      const { account, user } = await begin();
      const script = "trap 'echo saved-$((6 * 7)); exit 1' TERM; echo began-$((6 * 7)); sleep 1000 & wait";
      await user.ok(["jobs", "launch", "-y", "-d", ...small, "--use-spot", script]);
      const logged = (text) =>
        until(async () => (await user.run(["jobs", "logs", "1", "--no-follow"])).stdout.includes(text));
      await logged("began-42");
      const [first] = await account.instances();
      await account.warn(first);
      await logged("saved-42");
      await account.preempt(first);

      await until(async () => {
        const [job] = await user.json(["jobs", "queue"]);
        return job.status === "RUNNING" && job.recovery_count === 1;
      });
      const hosts = (await account.instances()).map(({ host }) => host.name);
      expect(hosts).toHaveLength(1);
      expect(hosts).not.toContain(first.host.name);
    });
  });
}
