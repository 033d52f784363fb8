// Buckets on nodes, with real FUSE and rclone.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { mountTable } from "../../src/agent/mount-table.ts";
import { listProcesses } from "../../src/agent/processes.ts";
import { lockHolder } from "../../src/base/lock.ts";
import { createLocalProvider } from "../../src/providers/local/provider.ts";
import { createSshProvider } from "../../src/providers/ssh/provider.ts";
import { builtAgent, failureOf } from "../support/conformance.ts";
import { isRunning } from "../support/installation.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { host, poolFile } from "./bed.ts";
import { s3Bucket, startCluster } from "./mounts-bed.ts";
import { rcloneMirror, serve } from "./rclone-mirror.ts";

process.env.PATH = `${dirname(process.env.ALOFT_RCLONE)}:${process.env.PATH}`;

/** With what a shell would trip over, and too long for a socket's path. */
function awkwardHome() {
  const home = join(scratch(), `Zoë's "100%", $HOME 日本 ${"x".repeat(100)}`);
  mkdirSync(home);
  return home;
}

async function local({ home = awkwardHome(), ...options } = {}) {
  const cluster = await startCluster(createLocalProvider({ home, agent: builtAgent() }), options);
  const ids = cluster.machines.map(({ id }) => id);
  const isOurs = (mark) => ids.some((id) => mark?.startsWith(`${id}/bucket`));
  return {
    ...cluster,
    home: join(home, "local", "nodes", ids[0]),
    rclones: () => listProcesses().flatMap((found) => (isOurs(found.mark()) ? found.pid : [])),
    mounts: () => mountTable().filter(({ point }) => point.startsWith(home)),
  };
}

function onHost(box, options) {
  // Addresses pass from one test's host to the next.
  writeFiles(process.env.HOME, { ".ssh/known_hosts": "" });
  const home = scratch({ "ssh_node_pools.yaml": poolFile([box]) });
  return startCluster(createSshProvider({ home, agent: builtAgent() }), options);
}

const cached = (access, destination = "~/out") => ({
  access,
  destination,
  mode: "MOUNT_CACHED",
  cacheOptions: { vfs_write_back: "1h" },
});

function expectSuccess(job) {
  expect(job.status, `${job.failure_reason}\n${job.log}`).toBe("SUCCEEDED");
  return job.log;
}

describe("local nodes", () => {
  test("every mode works on every node, success means uploaded, and nothing outlasts the cluster but the data", async () => {
    const bucket = await s3Bucket({ "set/a.txt": "alpha\n", "set/deep/b.txt": "beta\n" });
    const access = bucket.access();
    const cluster = await local({ nodes: 2 });
    await cluster.sync(scratch({ "set/a.txt": "sent earlier" }), "~/sky_workdir");
    rmSync(join(cluster.home, "sky_workdir/set"), { recursive: true });
    const orders = [
      { access, destination: "/aloft-test/direct", mode: "MOUNT" },
      { ...cached(access), subPath: "new/run" },
      {
        access,
        destination: "~/sky_workdir/set",
        mode: "MOUNT_CACHED",
        subPath: "set",
        preset: "DATASET_RO",
      },
      { access, destination: "/aloft-test/copy", mode: "COPY", subPath: "set/" },
      { access, destination: "~/one.txt", mode: "COPY", subPath: "set/a.txt" },
    ];
    // Pruning would now find the bucket's own file where it had put one.
    await cluster.attach({ ...orders[2], preset: null });
    await cluster.sync(scratch({ other: "" }), "~/sky_workdir");
    expect(await cluster.attach(...orders)).toMatchObject({ expiresAt: null, warnings: [] });
    const rclones = cluster.rclones();
    expect(rclones).toHaveLength(6);
    await cluster.attach(...orders);
    expect(cluster.rclones()).toEqual(rclones);

    const script = `set -e
      test "$(cat /aloft-test/direct/set/a.txt set/deep/b.txt /aloft-test/copy/deep/b.txt ~/one.txt | xargs)" = "alpha beta beta alpha"
      if touch set/new; then exit 9; fi
      { /bin/echo -n o; echo ne; } >/aloft-test/direct/$SKYPILOT_NODE_RANK; echo two >>/aloft-test/direct/$SKYPILOT_NODE_RANK
      cd ~/out
      exec 6>scratch-$SKYPILOT_NODE_RANK; echo a >&6; rm scratch-$SKYPILOT_NODE_RANK; echo b >&6; exec 6>&-
      exec 5>held-$SKYPILOT_NODE_RANK; echo held >&5; sleep 600 &
      echo saved >tmp-$SKYPILOT_NODE_RANK; mv tmp-$SKYPILOT_NODE_RANK ckpt-$SKYPILOT_NODE_RANK
      exec true`;
    expectSuccess(await cluster.run(script));
    for (const rank of [0, 1]) {
      const keys = [`${rank}`, `new/run/ckpt-${rank}`, `new/run/held-${rank}`];
      expect(await Promise.all(keys.map(bucket.read))).toEqual(["one\ntwo\n", "saved\n", "held\n"]);
    }
    for (const pid of rclones) {
      expect(["cmdline", "environ"].map((name) => readFileSync(`/proc/${pid}/${name}`)).join()).not.toContain(
        "hunter",
      );
    }

    const clash = await failureOf(cluster.sync(scratch({ "set/a.txt": "mine" }), "~/sky_workdir"));
    expect(clash.message).toContain("where a bucket is mounted");

    // A daemon's file is no job's to wait for, and goes when the node does.
    const log = expectSuccess(
      await cluster.run("true", "exec 5>~/out/daemon-$SKYPILOT_SETUP_NODE_RANK; echo late >&5; sleep 600 &"),
    );
    expect(log).toContain("which another process has open");
    await cluster.delete();
    expect([cluster.rclones(), cluster.mounts(), existsSync(cluster.home)]).toEqual([[], [], false]);
    expect([await bucket.read("set/a.txt"), await bucket.read("new/run/daemon-1")]).toEqual([
      "alpha\n",
      "late\n",
    ]);
  });

  test("a folder that is renamed while its files are uploaded arrives whole, before the job ends", async () => {
    const bucket = await s3Bucket();
    const cluster = await local();
    await cluster.attach({ access: bucket.access(), destination: "~/out", mode: "MOUNT", subPath: "run" });
    // The second file arrives after the rename has listed the folder, and before it is over.
    const late = 'b "é"';
    let isMoving = false;
    const log = () => readFileSync(join(cluster.home, "log"), "utf8");
    bucket.door.hold = async ({ method, url, headers }) => {
      if (method === "PUT" && url.includes("/tmp/b")) await until(() => isMoving);
      if (!headers["x-amz-copy-source"] || isMoving) return;
      isMoving = true;
      await until(() => log().match(/upload succeeded/g).length === 2);
    };
    const id = await cluster.submit(`set -e; ln -s ~/.aloft-node/buckets/*/log ~/log; cd ~/out; mkdir tmp
      echo a >tmp/a; until grep -q 'upload succeeded' ~/log; do sleep 0.05; done
      echo b >'tmp/${late}'; mv tmp ckpt; until [ -e ~/go ]; do sleep 0.05; done; test "$(cat ckpt/* | xargs)" = "a b"`);
    await until(() => existsSync(join(cluster.home, "log")) && log().includes("Aloft moved it"));
    writeFiles(cluster.home, { go: "" });
    expectSuccess(await cluster.ending(id));
    const keys = ["run/ckpt/a", `run/ckpt/${late}`, `run/tmp/${late}`];
    expect(await Promise.all(keys.map(bucket.read))).toEqual(["a\n", "b\n", undefined]);
  });

  test("a store that goes away fails the job, and holds up autodown until the cache is uploaded", async () => {
    const bucket = await s3Bucket();
    const cluster = await local({ nodes: 2 });
    await cluster.attach(cached(bucket.access()), {
      access: bucket.access(),
      destination: "~/direct",
      mode: "MOUNT",
    });
    bucket.door.takesWrites = false;

    const direct = await cluster.run('[ "$SKYPILOT_NODE_RANK" = 1 ] || echo result >~/direct/result');
    expect(direct.status).toBe("FAILED");
    expect(direct.failure_reason).toMatch(/On head: 1 file in ~\/direct.*AccessDenied/);
    bucket.door.takesWrites = true;
    expect(await cluster.flush(null)).toEqual({ unsent: [], unknown: [] });
    expect(await bucket.read("result")).toBe("result\n");
    bucket.door.takesWrites = false;

    const job = await cluster.run('[ "$SKYPILOT_NODE_RANK" = 0 ] || echo precious >~/out/ckpt; exit 0');
    expect(job).toMatchObject({ status: "FAILED", exit_codes: [0, 0], failure: { code: "upload_failed" } });
    expect(job.failure_reason).toMatch(/On worker1: 1 file in ~\/out, such as ckpt, .*AccessDenied/);
    expect(await cluster.flush(0)).toMatchObject({
      unsent: [{ node: 1, files: 1, example: "ckpt" }],
      unknown: [],
    });

    await cluster.call("setPolicy", { autostop: { idleMinutes: 0, down: true, waitFor: "jobs" }, hooks: [] });
    await until(async () => (await cluster.call("idle")).busyWith?.includes("still lacks 1 file"));
    expect((await cluster.call("idle")).retiring).toBeNull();
    bucket.door.takesWrites = true;
    await until(async () => (await cluster.list()).length === 0);
    expect(await bucket.read("ckpt")).toBe("precious\n");
    expect([cluster.rclones(), cluster.mounts()]).toEqual([[], []]);
  });

  test("a mount takes a new login, outlives its agent, and comes back after rclone's death and a stop", async () => {
    const bucket = await s3Bucket({ seed: "seed" });
    const cluster = await local();
    const soon = Date.now() + 3_600_000;
    expect((await cluster.attach(cached(bucket.access("FIRST", soon)))).expiresAt).toBe(soon);
    const [rclone] = cluster.rclones();
    const waiting = await cluster.submit(
      "touch ~/began; until [ -e ~/go ]; do sleep 0.05; done; echo a >~/out/a",
    );
    await until(() => existsSync(join(cluster.home, "began")));
    const agent = lockHolder(join(cluster.home, ".aloft-node", "lock"));
    process.kill(agent, "SIGUSR2");
    await until(() => !existsSync(`/proc/${agent}`));
    expect((await cluster.renew(bucket.access("SECOND", soon + 1))).expiresAt).toBe(soon + 1);
    writeFiles(cluster.home, { go: "" });
    expectSuccess(await cluster.ending(waiting));
    await until(
      async () =>
        expectSuccess(await cluster.run("echo $RANDOM >~/out/b")) !== null &&
        bucket.door.lastKey === "SECOND",
    );
    expect([cluster.rclones(), await bucket.read("a")]).toEqual([[rclone], "a\n"]);

    // The next rclone takes longer to come up than an upload may stall.
    bucket.door.hold = async () => {
      if (isRunning(rclone)) return;
      bucket.door.hold = undefined;
      await setTimeout(3500);
    };
    // A close returns before rclone has put the file on record, and what it has not is lost with it.
    const isOnRecord = `grep -rqs --include=c '"Size": 2' ~/.aloft-node/buckets`;
    const bereaved = await cluster.run(
      `echo c >~/out/c; until ${isOnRecord}; do sleep 0.01; done; kill -9 ${rclone}`,
    );
    expect(bereaved.failure).toMatchObject({
      code: "write_failed",
      detail: expect.stringContaining("rclone ended unexpectedly"),
    });
    expectSuccess(await cluster.run("test -s ~/out/seed"));
    expect(await bucket.read("c")).toBe("c\n");

    await cluster.stop();
    expect([cluster.rclones(), cluster.mounts()]).toEqual([[], []]);
    bucket.door.isOpen = false;
    await cluster.start();
    const refused = await cluster.run("touch ~/ran");
    expect(refused).toMatchObject({ status: "FAILED_DRIVER", failure: { code: "mount_failed" } });
    expect(refused.failure_reason).toMatch(/was not started. ~\/out is not mounted.*AccessDenied/);
    expect(existsSync(join(cluster.home, "ran"))).toBe(false);
    bucket.door.isOpen = true;
    expectSuccess(await cluster.run("test -s ~/out/seed"));

    const preempted = await cluster.submit(
      "trap 'echo last >~/out/last; exit' TERM; touch ~/ready; sleep 600 & wait",
    );
    await until(() => existsSync(join(cluster.home, "ready")));
    await cluster.call("giveNotice", { message: "Going.", graceSeconds: 30 });
    expect((await cluster.ending(preempted)).failure.code).toBe("preempted");
    expect(await bucket.read("last")).toBe("last\n");
  });

  test("destinations may have spaces, and on a full disk a mount takes a login and comes back", async () => {
    const home = awkwardHome();
    execFileSync("mount", ["-t", "tmpfs", "-o", "size=8m", "disk", home]);
    onTestFinished(() => void execFileSync("umount", ["-l", home]));
    const bucket = await s3Bucket({ seed: "seed" });
    const access = bucket.access("FIRST", Date.now() + 3_600_000);
    const cluster = await local({ home });
    await cluster.attach(
      cached(access),
      { access, destination: "/aloft-test/my data", mode: "MOUNT", subPath: "in here" },
      { access, destination: "~/a copy", mode: "COPY" },
    );
    // The cache would wait for an hour, so success shows that rclone's socket answers.
    expectSuccess(await cluster.run('cp ~/"a copy/seed" ~/out/a && cp ~/out/seed "/aloft-test/my data/b"'));
    expect([await bucket.read("a"), await bucket.read("in here/b")]).toEqual(["seed", "seed"]);

    await cluster.attach(cached(access));
    writeFiles(cluster.home, { "out/late": "late" });
    const filler = join(home, "filler");
    expect(() => writeFileSync(filler, Buffer.alloc(2 ** 23))).toThrow("ENOSPC");
    await cluster.renew(bucket.access("SECOND", Date.now() + 7_200_000));
    process.kill(cluster.rclones()[0], "SIGKILL");
    expect(await cluster.flush(null)).toEqual({ unsent: [], unknown: [] });
    expect([await bucket.read("late"), bucket.door.lastKey]).toEqual(["late", "SECOND"]);
    await cluster.delete();
    expect([cluster.rclones(), cluster.mounts().length]).toEqual([[], 1]);
  });

  test("a relaunch changes the mounts, but hides no file and takes none from a job", async () => {
    const [first, second] = [await s3Bucket({ name: "first" }), await s3Bucket({ name: "second" })];
    const cluster = await local();
    writeFiles(cluster.home, { "full/mine": "mine" });
    const refusal = async (...orders) => failureOf(cluster.attach(...orders));
    expect((await refusal(cached(first.access(), "~/full"))).code).toBe("destination_not_empty");
    expect((await refusal(cached(first.access(), "~/sky_workdir"))).class).toBe("invalid_request");
    expect((await refusal(cached(first.access()), cached(second.access(), "~/out/in"))).message).toContain(
      "lies in",
    );
    expect((await refusal(cached({ ...first.access(), bucket: "missing" }))).class).toBe("not_found");
    expect((await refusal({ ...cached(first.access()), mode: "COPY", subPath: "typo" })).class).toBe(
      "not_found",
    );
    expect(
      (await refusal({ ...cached(first.access()), cacheOptions: { buffer_size: "x" } })).detail,
    ).toContain("buffer-size");

    await cluster.attach(cached(first.access()), cached(first.access(), "/aloft-test/data"));
    const running = await cluster.submit("until [ -e ~/go ]; do sleep 0.05; done; grep first ~/out/name");
    expect((await refusal(cached(second.access()))).code).toBe("mount_in_use");
    expect((await cluster.attach()).warnings).toHaveLength(2);
    writeFiles(cluster.home, { go: "" });
    expectSuccess(await cluster.ending(running));

    writeFiles(cluster.home, { "out/by-hand": "kept" });
    expect((await cluster.attach(cached(second.access()))).mounted).toHaveLength(1);
    expectSuccess(await cluster.run("grep second ~/out/name && ! test -e /aloft-test/data"));
    expect([await first.read("by-hand"), cluster.rclones().length]).toEqual(["kept", 1]);
  });

  test("a folder is linked with no rclone, and outlives the cluster", async () => {
    const root = scratch({ "ckpt/seed": "seed" });
    const access = { url: "ckpt", bucket: "ckpt", store: { api: "folder", root }, expiresAt: null };
    const cluster = await local();
    const source = scratch({ "out/seed": "sent", keep: "" });
    await cluster.sync(source, "~/sky_workdir");
    rmSync(join(cluster.home, "sky_workdir/out"), { recursive: true });
    const copy = { access, destination: "~/copy", mode: "COPY" };
    await cluster.attach(cached(access, "~/sky_workdir/out"), cached(access, "/aloft-test/ckpt"), copy);
    rmSync(join(source, "out"), { recursive: true });
    await cluster.sync(source, "~/sky_workdir");
    expectSuccess(await cluster.run("cat out/seed ~/copy/seed >/aloft-test/ckpt/both"));
    expect(cluster.rclones()).toEqual([]);
    await cluster.delete();
    expect(readFileSync(join(root, "ckpt/both"), "utf8")).toBe("seedseed");
  });

  test("a new token for GCS and a new signature for Azure reach running mounts", async () => {
    const seen = { gcs: undefined, azure: undefined };
    const gcs = await serve(({ headers }, response) => {
      seen.gcs = headers.authorization;
      response.end('{"kind":"storage#objects"}');
    });
    const azure = await serve(({ url }, response) => {
      const { pathname, searchParams } = new URL(url, azure);
      seen.azure = `${pathname} ${searchParams.get("sig")}`;
      response.writeHead(200, { "content-type": "application/xml" });
      response.end("<EnumerationResults><Blobs/><NextMarker/></EnumerationResults>");
    });
    const accesses = (secret, expiresAt) =>
      [
        { api: "gcs", endpoint: `${gcs}/storage/v1/`, login: { kind: "token", accessToken: secret } },
        {
          api: "azure",
          account: "me",
          endpoint: `${azure}/me`,
          login: { kind: "signature", query: `sv=1&sig=${secret}` },
        },
      ].map((store) => ({ url: store.api, bucket: "data", store, expiresAt }));
    const cluster = await local();
    // rclone lets go of a token 70 seconds before its end.
    const old = accesses("old", Date.now() + 78_000);
    await cluster.attach(...old.map((access) => ({ access, destination: `~/${access.url}`, mode: "MOUNT" })));
    expectSuccess(await cluster.run("ls ~/gcs ~/azure"));
    expect(seen).toEqual({ gcs: "Bearer old", azure: "/me/data old" });
    const processes = cluster.rclones();
    await cluster.renew(...accesses("new", Date.now() + 3_600_000));
    await until(
      async () => {
        expectSuccess(await cluster.run("ls ~/gcs ~/azure"));
        return seen.gcs === "Bearer new" && seen.azure === "/me/data new";
      },
      30_000,
      500,
    );
    expect(cluster.rclones()).toEqual(processes);
    await cluster.stop();
    expect([cluster.rclones(), cluster.mounts()]).toEqual([[], []]);
  });
});

describe("an SSH host", () => {
  test("an account with no rights fetches rclone, and uploads its cache after a power cut", async () => {
    const [box, bucket, mirror] = await Promise.all([host(), s3Bucket({ seed: "seed" }), rcloneMirror()]);
    await box.asRoot("rm /etc/sudoers.d/dev");
    const cluster = await onHost(box, { runtime: { rclone_mirror: mirror.url } });
    await cluster.attach(cached(bucket.access(), "/checkpoints"), {
      access: bucket.access(),
      destination: "~/direct",
      mode: "MOUNT",
    });
    expect(mirror.clients).toEqual(["node"]);
    expectSuccess(await cluster.run("cp /checkpoints/seed /checkpoints/a && cp ~/direct/seed ~/direct/b"));
    expect([await bucket.read("a"), await bucket.read("b")]).toEqual(["seed", "seed"]);
    expect(
      await box.asRoot("find /home/dev -type f -perm /044 -size -1000k -exec grep -l hunter {} + || true"),
    ).toBe("");

    await cluster.submit("echo cut >/checkpoints/c; touch ~/written; sleep 600");
    await until(() => box.sh("ls .aloft-nodes/*/written 2>/dev/null || true"));
    await box.asRoot("kill -KILL $(ps -u dev -o pid=)");
    await box.crash();
    await box.boot();
    expectSuccess(await cluster.run("grep cut /checkpoints/c"));
    expect(await bucket.read("c")).toBe("cut\n");
    await cluster.delete();
    expect(await box.asRoot("grep aloft- /proc/self/mounts | grep fuse || true")).toBe("");
    await until(async () => (await box.processes()).length === 0);
    expect(await bucket.read("seed")).toBe("seed");
  });

  test("a machine of the node's own has real paths, which root sees too", async () => {
    const [box, bucket, mirror] = await Promise.all([host(), s3Bucket({ seed: "seed" }), rcloneMirror()]);
    const cluster = await onHost(box, { runtime: { rclone_mirror: mirror.url } });
    await box.sh(`sed -i 's/^{/{"isDedicated":true,/' .aloft-nodes/*/.aloft-node/node.json`);
    await box.sh("kill -USR2 $(readlink .aloft-nodes/*/.aloft-node/lock/lock.* | cut -d' ' -f1)");
    await until(async () => !(await box.processes()).some((line) => line.includes(" serve ")));
    const access = bucket.access();
    const copy = (destination, subPath) => ({ access, destination, subPath, mode: "COPY" });
    expect((await failureOf(cluster.attach(cached(access, "/etc")))).code).toBe("destination_not_empty");
    await cluster.attach(
      cached(access, "/mnt"),
      cached(access, "/a/b"),
      copy("/opt/one", "seed"),
      copy("/all"),
    );
    expectSuccess(await cluster.run("cat /mnt/seed /opt/one /all/seed | sudo tee /a/b/sum"));
    expect(await bucket.read("sum")).toBe("seedseedseed");

    const caches = "/home/dev/.aloft-nodes/*/.aloft-node/buckets/*/cache/vfs/mounted/*";
    await box.asRoot(`for cache in ${caches}; do mount -t tmpfs -o size=64k small $cache; done`);
    const cutShort = await cluster.run("head -c 1M /dev/zero >/mnt/big; true");
    expect(cutShort.failure).toMatchObject({ code: "write_failed", detail: expect.stringContaining("full") });
    await box.asRoot(`umount -l ${caches}`);
    await cluster.delete();
    expect(await box.asRoot("find /mnt /a/b -mindepth 1")).toBe("");
  });

  test("with no FUSE it offers COPY, and with no network the server sends a verified rclone", async () => {
    const [box, bucket] = await Promise.all([host(), s3Bucket({ seed: "seed" })]);
    await box.asRoot("rm /dev/fuse");
    const corrupt = await rcloneMirror({ address: "127.0.0.1", corrupt: true });
    const cluster = await onHost(box, { runtime: { rclone_mirror: corrupt.url } });
    expect(await failureOf(cluster.attach(cached(bucket.access())))).toMatchObject({
      code: "no_fuse",
      next: expect.stringContaining("mode: COPY"),
    });
    const copy = { access: bucket.access(), destination: "/data", mode: "COPY" };
    expect((await failureOf(cluster.attach(copy))).detail).toContain("SHA-256");

    const mirror = await rcloneMirror({ address: "127.0.0.1" });
    cluster.config.runtime.rclone_mirror = mirror.url;
    await cluster.attach(copy);
    expect(mirror.clients).toEqual(["server"]);
    expectSuccess(await cluster.run("grep seed /data/seed"));
  });
});
