// The provider itself, in this process, against a real Slurm.
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createSlurmProvider } from "../../src/providers/slurm/provider.ts";
import { builtAgent, conformance, driver, failureOf, gpus } from "../support/conformance.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { host, KEY } from "./bed.ts";
import { slurmBed } from "./slurm-bed.ts";

const bed = slurmBed();

function hpc(slurm = {}, loginsFile = bed.loginsFile()) {
  // Bed hosts reuse addresses, so each test meets its hosts for the first time.
  writeFiles(process.env.HOME, { ".slurm/config": loginsFile, ".ssh/known_hosts": "" });
  return driver(createSlurmProvider({ home: scratch(), agent: builtAgent() }), { slurm });
}

// With no wait in the queue, and one partition for the GPUs, the cluster behaves as a fixed stock does.
conformance("slurm", async () => hpc({ provision_timeout: 0, gpu_partition_map: { H100: "all" } }));

describe("a lost reply from sbatch", () => {
  const jobsOf = async ({ allocation }) =>
    (await bed.sh(`squeue -h -t all -n aloft-${allocation.nameOnCloud} -S i -o '%T %N'`)).split("\n");

  test("is followed by a search that finds the job, when the connection broke", async () => {
    await bed.intercept("sbatch", '/usr/bin/sbatch "$@" >/dev/null; kill $(pgrep -u dev ^sshd)');
    const cluster = await hpc().plan(gpus(1));
    expect(await failureOf(cluster.create())).toMatchObject({ class: "unknown_outcome" });
    expect(await cluster.create()).toMatchObject([{ state: "running" }]);
    expect(await jobsOf(cluster)).toEqual(["RUNNING node1"]);
  });

  test("gives no second allocation, even if the first job reaches the queue after the second runs", async () => {
    await bed.intercept(
      "sbatch",
      `[[ -e /tmp/late.sh ]] && exec /usr/bin/sbatch "$@"
cat >/tmp/late.job
printf '%q ' /usr/bin/sbatch "$@" /tmp/late.job >/tmp/late.sh
echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2
exit 1`,
    );
    const cluster = await hpc().plan(gpus(1));
    expect(await failureOf(cluster.create())).toMatchObject({
      class: "unknown_outcome",
      message: "Slurm cluster hpc did not answer.",
    });
    const machines = await cluster.create();
    await bed.sh("bash /tmp/late.sh");
    expect(await bed.queue("%T %r")).toEqual(expect.arrayContaining(["PENDING JobHeldUser"]));
    expect(await cluster.list()).toEqual(machines);

    await cluster.delete();
    expect(await jobsOf(cluster)).toEqual(["CANCELLED node1", "CANCELLED"]);
  });
});

describe("a job that cannot start", () => {
  test.each([
    [
      { nodelist: "node2" },
      "invalid_request",
      /could never start, because no nodes .* can meet it/,
      "BadConstraints",
    ],
    [{ constraint: "nvlink" }, "invalid_request", /refused the job as it was asked for/, "Invalid feature"],
    [{ colour: "red" }, "invalid_request", /does not understand one of the `sbatch_options`/, "--colour=red"],
    [{ deadline: "now+1", time: 10 }, "task", /could not end by its deadline/, ""],
  ])("for the options %j is explained, and removed", async (options, kind, message, detail) => {
    const cluster = await hpc({ sbatch_options: options }).plan(gpus(1));
    const failure = await failureOf(cluster.create());
    expect(failure).toMatchObject({ class: kind, message: expect.stringMatching(message) });
    expect(failure.detail ?? "").toContain(detail);
    await cluster.delete();
    await bed.expectNothingLeft();
  });

  test("because an administrator holds it is reported, and not released", async () => {
    const cluster = await hpc({ sbatch_options: { begin: "now+1hour" } }).plan();
    const messages = [];
    cluster.operation.waiting = async (message) => messages.push(message);
    const refused = failureOf(cluster.create());
    await until(() => messages.some((message) => message.includes("(BeginTime)")));
    await bed.asRoot(`scontrol hold ${cluster.allocation.notes.job.id}`);
    expect(await refused).toMatchObject({ class: "permission", detail: "Slurm's reason: JobHeldAdmin" });
    expect(await bed.queue("%r")).toEqual(["JobHeldAdmin"]);
  });

  test("because a folder cannot be written to names the folder", async () => {
    const settingsOf = (folders) => ({ cluster_configs: { hpc: folders } });
    const noWorkdir = await hpc(settingsOf({ workdir: "/opt/mine" })).plan();
    expect(await failureOf(noWorkdir.create())).toMatchObject({
      code: "nothing_created",
      detail: expect.stringMatching(/\/opt\/mine.*Permission denied/),
    });
    const noTmpdir = await hpc(settingsOf({ tmpdir: "/opt/mine" })).plan();
    expect(await failureOf(noTmpdir.create())).toMatchObject({
      message: expect.stringContaining("ended unexpectedly"),
      detail: expect.stringMatching(/\/opt\/mine.*Permission denied/),
    });
  });

  test("and ends just as it is seen running says why, once Slurm has cleaned it up", async () => {
    const looks = `/tmp/looks-${bed.name}`;
    onTestFinished(() => bed.asRoot(`rm -f ${looks}`));
    // It seems to run until a step has failed, and then to be completing for two more looks.
    await bed.intercept("srun", `/usr/bin/srun "$@"; code=$?; : >${looks}; exit $code`);
    await bed.intercept(
      "squeue",
      `state=RUNNING
      if [[ -e ${looks} ]]; then
        echo >>${looks}
        (($(wc -l <${looks}) > 2)) && exec /usr/bin/squeue "$@"
        state=COMPLETING
      fi
      /usr/bin/squeue "$@" | sed -E "s/[|](COMPLETING|FAILED)[|]([^|]*)[|][^|]*[|]/|$state|\\2|node1|/"`,
    );
    const cluster = await hpc({ cluster_configs: { hpc: { tmpdir: "/opt/mine" } } }).plan();
    expect(await failureOf(cluster.create())).toMatchObject({
      message: expect.stringContaining("ended unexpectedly as FAILED"),
      detail: expect.stringMatching(/\/opt\/mine.*Permission denied/),
    });
  });

  test.each([
    [
      "s/|BeginTime|/|QOSMaxGRESPerUser|/",
      "(QOSMaxGRESPerUser)",
      /could never start, because of a limit/,
      -1,
    ],
    ["s/|PENDING|/|SUSPENDED|/", "SUSPENDED", /cancelled job .* which is SUSPENDED instead of running/, 600],
  ])(
    "when squeue is edited with %s is waited for, but not for ever",
    async (edit, shown, message, timeout) => {
      await bed.intercept("squeue", `/usr/bin/squeue "$@" | sed '${edit}'`);
      const cluster = await hpc({
        provision_timeout: timeout,
        sbatch_options: { begin: "now+1hour" },
      }).plan();
      const now = Date.now;
      onTestFinished(() => vi.restoreAllMocks());
      let wasShown = false;
      cluster.operation.waiting = async (text) => {
        if (wasShown || !text.includes(shown)) return;
        wasShown = true;
        vi.spyOn(Date, "now").mockImplementation(() => now() + 601_000);
      };
      expect((await failureOf(cluster.create())).message).toMatch(message);
      expect(wasShown).toBe(true);
    },
  );

  test("keeps its place in the queue while the controller does not answer, or the workdir fails", async () => {
    const other = await bed.occupy("--gres=gpu:h100:4");
    await other.started();
    const cluster = await hpc().plan(gpus(1));
    const messages = [];
    cluster.operation.waiting = async (message) => messages.push(message);
    const created = cluster.create();
    await until(() => messages.some((message) => message.startsWith("Queued as job")));
    const outage =
      "echo 'slurm_load_jobs error: Unable to contact slurm controller (connect failure)' >&2; exit 1";
    await bed.intercept("squeue", `[[ $USER == dev ]] || exec /usr/bin/squeue "$@"\n${outage}`);
    await until(() => messages.some((message) => message.includes("is not taking requests just now")));
    await bed.asRoot("rm /usr/local/bin/squeue");
    onTestFinished(() => bed.sh("chmod 700 .aloft-slurm"));
    await bed.sh("chmod 0 .aloft-slurm");
    await until(() => messages.some((message) => message.includes("has a problem with the folder")));
    await bed.sh("chmod 700 .aloft-slurm");
    await other.free();
    expect(await created).toMatchObject([{ state: "running" }]);
  });
});

describe("finding a cluster", () => {
  test("works through a jump host from the same file, and names a host that has no Slurm", async () => {
    const bastion = await host();
    await bastion.asRoot("rm /usr/bin/sbatch");
    const jump = `Host bastion\n  HostName ${bastion.ip}\n  User dev\n  IdentityFile ${KEY}\n`;
    const { provider, config } = hpc({}, `${bed.loginsFile()}  ProxyJump bastion\n${jump}`);
    const { found, failures } = await provider.check(config);
    expect(found[0]).toContain("hpc, partition all: 2 nodes");
    expect(failures).toMatchObject([{ message: "Slurm cluster bastion has no `sbatch` on its login host." }]);
  });

  test("is not misled by the account's defaults for Slurm's commands", async () => {
    onTestFinished(() => bed.sh("rm .bashrc"));
    await bed.sh("echo 'export SQUEUE_PARTITION=gpu SINFO_PARTITION=gpu SLURM_JOB_ID=1' >.bashrc");
    const cluster = await hpc().launch();
    expect(cluster.allocation.offer.zone).toBe("all");
    expect(await cluster.list()).toEqual(cluster.machines);
  });

  test("gets no GPUs from the account's defaults for sbatch, but keeps its account", async () => {
    onTestFinished(() => bed.sh("rm .bashrc"));
    await bed.sh("echo 'export SBATCH_GRES=gpu:2 SBATCH_ERROR=/dev/null SBATCH_ACCOUNT=lab' >.bashrc");
    const { allocation } = await hpc().launch();
    const job = await bed.sh(`scontrol show job ${allocation.notes.job.id}`);
    expect(job).toContain("Account=lab");
    expect(job).toMatch(/StdErr=.*slurm\.log/);
    expect(job).not.toContain("gpu:2");
  });

  test("does not take what a login prints for Slurm's words", async () => {
    onTestFinished(() => bed.sh("rm .bashrc"));
    await bed.sh("echo 'echo NOTICE: /archive is temporarily unavailable >&2' >.bashrc");
    const cluster = await hpc({ sbatch_options: { constraint: "nvlink" } }).plan();
    const failure = await failureOf(cluster.create());
    expect(failure.class).toBe("invalid_request");
    expect(failure.detail).not.toContain("NOTICE");
  });

  test("does not take a job for ended because its name now leads to another cluster", async () => {
    const cluster = await hpc().launch();
    await bed.intercept("squeue", "exit 0");
    await bed.intercept("scontrol", "echo 'ClusterName = other'");
    expect(await failureOf(cluster.list())).toMatchObject({ code: "wrong_account" });
    expect(await failureOf(cluster.delete())).toMatchObject({ code: "wrong_account" });
    expect(await bed.sh("ls .aloft-slurm")).toBe(cluster.allocation.nameOnCloud);
  });

  test("learns why a forgotten job ended, though the accounting database hangs", async () => {
    const cluster = await hpc().launch();
    await bed.sh(`scancel ${cluster.allocation.notes.job.id}`);
    await until(async () => (await bed.queue()).length === 0);
    await bed.intercept("squeue", "exit 0");
    await bed.intercept("sacct", "exec sleep 600");
    expect(await cluster.list()).toMatchObject([
      { cause: { message: expect.stringContaining("cancelled outside") } },
    ]);
  });

  test("discovers a job in a workdir that is no longer configured", async () => {
    const { provider, installation, launch } = hpc({
      cluster_configs: { hpc: { workdir: "/scratch/o ld's" } },
    });
    const cluster = await launch();
    const { allocations } = await provider.discover(installation, {});
    expect(allocations).toMatchObject([{ id: cluster.allocation.id, notes: { workdir: "/scratch/o ld's" } }]);
  });
});

describe("the cluster's folder", () => {
  /** Resolves once the holder has looked at the folder again, which it does between any two visits. */
  async function visitTwice() {
    const visit = "cd /tmp/aloft-*-node1 && mkdir visit.test && touch visit.test/{in,waiting}";
    for (let visits = 0; visits < 2; visits++) {
      await bed.sh(visit, "node1");
      await until(
        async () => (await bed.sh("ls -d /tmp/aloft-*/visit.test 2>/dev/null; true", "node1")) === "",
      );
    }
  }

  test("is not taken for gone while it cannot be read, by the nodes or by the server", async () => {
    const cluster = await hpc().launch(gpus(1));
    const { provider } = hpc();
    const repair = () => bed.sh("chmod 700 .aloft-slurm");
    onTestFinished(repair);
    await bed.sh("chmod 0 .aloft-slurm");
    await visitTwice();
    expect(await bed.queue()).toEqual(["RUNNING"]);

    const unreadable = { class: "system", detail: expect.stringContaining("Permission denied") };
    expect(await failureOf(provider.lastWords(cluster.allocation, cluster.operation))).toMatchObject(
      unreadable,
    );
    expect(await failureOf(cluster.delete())).toMatchObject(unreadable);
    expect(await bed.queue()).toEqual([]);
    expect(await failureOf(cluster.list())).toMatchObject(unreadable);
    await repair();
    expect(await cluster.list()).toMatchObject([{ state: "broken" }]);
  });

  test("takes the allocation with it when it is removed", async () => {
    const cluster = await hpc().launch();
    await bed.sh(`mv .aloft-slurm/${cluster.allocation.nameOnCloud} removed`);
    await bed.expectNothingLeft();
    expect(await cluster.list()).toEqual([]);
  });
});

test("nothing of ours remains", () => bed.expectNothingLeft());
