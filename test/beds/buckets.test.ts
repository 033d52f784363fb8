// Buckets from the task file to the store: the built CLI, and real FUSE mounts on hosts with a real sshd.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { jobLines } from "../support/gates.ts";
import { installation } from "../support/installation.ts";
import { managed } from "../support/managed.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { host, hosts, labUser } from "./bed.ts";
import { gcpBed } from "./gcp-bed.ts";
import { rcloneMirror } from "./rclone-mirror.ts";
import { answerAsS3, azureStore, bucketName, gcsStore, s3Store } from "./stores-bed.ts";

const WAIT_FOR_GO = "until [ -e /tmp/go ]; do sleep 0.05; done";
const LAUNCH = ["launch", "-yc", "c", "task.yaml"];

async function settings(storesOnly = ["aws", "gcp", "azure"]) {
  const runtime = { rclone_mirror: (await rcloneMirror()).url, upload_patience_seconds: 2 };
  // The stores' logins must not set the server looking for machines in clouds that have no stand-in.
  const clouds = Object.fromEntries(storesOnly.map((cloud) => [cloud, { capabilities: ["storage"] }]));
  return stringify({ provision: { ssh_timeout: 3 }, jobs: { silence_seconds: 1 }, runtime, ...clouds });
}

const userOf = async (boxes, store, task, files = {}) =>
  labUser(boxes, {
    env: store.env,
    config: await settings(),
    files: { "task.yaml": stringify(task), ...files },
  });

/** Only a flush uploads from it. */
const slowCache = (name) => ({
  name,
  mode: "MOUNT_CACHED",
  config: { mount_cached: { vfs_write_back: "1h" } },
});

function refuseWrites(store) {
  store.intercept((request, response, passOn) =>
    request.method === "PUT"
      ? request.resume().on("end", () => answerAsS3(response, 403, "AccessDenied"))
      : passOn(),
  );
}

test.for(Object.entries({ S3: s3Store, GCS: gcsStore, Azure: azureStore }))(
  "%s: every mode works, and only Aloft's own bucket is deleted",
  async ([, open]) => {
    const [store, box] = await Promise.all([open(), host()]);
    const [ours, theirs] = [bucketName(), bucketName()];
    await store.rclone("copy", scratch({ "set/b.txt": "beta" }), `bed:${theirs}`);
    const task = {
      file_mounts: {
        "/data": { name: ours, source: "data" },
        "~/copy": { name: ours, mode: "COPY" },
        "~/out": slowCache(theirs),
        "~/b.txt": `${store.urlOf(theirs)}/set/b.txt`,
      },
      run: `echo $(cat /data/a.txt) $(cat ~/copy/a.txt) $(cat ~/out/set/b.txt) $(cat ~/b.txt)
      echo direct >/data/direct; echo cached >~/out/cached; exit 0`,
    };
    const user = await userOf([box], store, task, { "data/a.txt": "alpha" });
    const { stdout, stderr } = await user.ok(LAUNCH);
    expect(jobLines(stdout)).toEqual(["alpha alpha beta beta"]);
    expect(stderr).toContain(`A new bucket ${store.urlOf(ours)} will be created`);
    expect(stderr).toMatch(/login to \S+ lasts .* renews it/);
    expect(await store.rclone("cat", `bed:${ours}/direct`)).toBe("direct\n");
    expect(await store.rclone("cat", `bed:${theirs}/cached`)).toBe("cached\n");

    await user.ok(["shell", "c", "--", "echo late >~/out/late"]);
    await user.ok(["down", "-y", "c"]);
    expect(await box.asRoot("cat /proc/mounts")).not.toContain("rclone");
    const outcomes = await user.json(["storage", "delete", "-y", ours, theirs]);
    expect(outcomes.map(({ outcome }) => outcome)).toEqual(["deleted", "forgotten"]);
    expect(await store.rclone("cat", `bed:${theirs}/late`)).toBe("late\n");
    await expect(store.rclone("lsf", `bed:${ours}`)).rejects.toThrow(/not found/);
  },
);

test("a bucket that is missing or closed fails before a host is touched, and a public one is read-only", async () => {
  const [store, box] = await Promise.all([s3Store(), host()]);
  const [missing, closed, open] = [bucketName(), bucketName(), bucketName()];
  for (const name of [closed, open]) {
    await store.rclone("copy", scratch({ "a.txt": "alpha" }), `bed:${name}`);
    store.access.foreign.add(name);
  }
  store.access.publicBuckets.add(open);
  const user = await userOf([box], store, {});
  for (const [entry, expected] of [
    [`s3://${missing}`, "not_found"],
    [{ source: `s3://${closed}` }, "permission"],
    [{ name: closed }, "permission"],
  ]) {
    writeFiles(user.project, { "task.yaml": stringify({ file_mounts: { "~/in": entry }, run: "true" }) });
    for (const command of [LAUNCH, ["jobs", "launch", "-y", "task.yaml"]])
      expect(JSON.parse((await user.run([...command, "-o", "json"])).stdout).error.class).toBe(expected);
  }
  expect([await user.json(["storage", "ls"]), await box.sh("ls -A | grep aloft || true")]).toEqual([[], ""]);

  const task = { file_mounts: { "~/in": { source: `s3://${open}` } }, run: "echo $(cat ~/in/a.txt)" };
  writeFiles(user.project, { "task.yaml": stringify(task) });
  expect(jobLines((await user.ok(LAUNCH)).stdout)).toEqual(["alpha"]);
});

test("a managed job that loses its host resumes from its last checkpoint", { timeout: 240_000 }, async () => {
  const [store, boxes] = await Promise.all([s3Store(), hosts(2)]);
  const name = bucketName();
  const run = `if [ -e ~/out/step ]; then echo "resumed from $(cat ~/out/step)"; exit 0; fi
    hostname >~/out/step; sleep 600`;
  const file_mounts = { "~/out": { name, mode: "MOUNT_CACHED", persistent: false } };
  const user = await userOf(boxes, store, { file_mounts, run });
  const jobs = managed(user);
  const id = await jobs.submit("task.yaml");
  const first = await until(() => store.rclone("cat", `bed:${name}/step`).catch(() => ""));
  const lost = boxes.find((box) => box.name === first.trim());
  await lost.crash();
  // Only several connections that time out show that a host has gone. Until it is back, the job cannot clean up.
  await until(async () => (await jobs.job(id)).status === "SUCCEEDED", 150_000, 500).finally(lost.boot);
  expect(await jobs.job(id)).toMatchObject({ recovery_count: 1 });
  expect(await jobs.log(id)).toContain(`resumed from ${lost.name}`);
  await until(async () => (await user.json(["storage", "ls"])).length === 0);
  await expect(store.rclone("lsf", `bed:${name}`)).rejects.toThrow(/not found/);
});

test("a name keeps to its last store and its endpoint, and a bucket that takes no writes is warned of", async () => {
  const [store, other] = await Promise.all([s3Store(), s3Store()]);
  const [name, theirs] = [bucketName(), bucketName()];
  const taskWith = (entry) => stringify({ resources: { infra: "local" }, file_mounts: { "~/in": entry } });
  const files = {
    "folder.yaml": taskWith({ name }),
    "s3.yaml": taskWith({ name, store: "s3", source: "data", mode: "COPY" }),
    "theirs.yaml": taskWith({ source: `s3://${theirs}` }),
    "data/a.txt": "alpha",
  };
  const user = installation({ files, config: await settings() });
  const restartWith = async (env) => {
    await user.ok(["api", "stop"]);
    await user.ok(["api", "start"], { env });
  };
  await user.ok(["launch", "-yc", "c", "folder.yaml"]);
  await restartWith({ ...store.env, AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "" });
  expect((await user.ok(["check", "aws"])).stdout).toContain(`Buckets: S3 at ${store.url}`);
  await user.ok(["launch", "-yc", "c", "s3.yaml"]);
  await user.ok(["down", "-y", "c"]);
  expect((await user.ok(["plan", "folder.yaml"])).stdout).not.toContain("folder on this machine");
  expect((await user.ok(["api", "logs", "--server-logs", "--no-follow"])).stdout).toMatch(
    /^(?!.*NodeVersionSupportWarning).*is listening/s,
  );

  await store.rclone("mkdir", `bed:${theirs}`);
  expect((await user.ok(["plan", "theirs.yaml"])).stderr).not.toContain("trial write");
  expect(await store.rclone("backend", "list-multipart-uploads", `bed:${theirs}`)).not.toContain("trial");
  store.intercept((request, response, passOn) =>
    request.method === "POST" ? answerAsS3(response, 403, "AccessDenied") : passOn(),
  );
  expect((await user.ok(["plan", "theirs.yaml"])).stderr).toContain("refused a trial write");

  await restartWith(other.env);
  for (const command of [
    ["launch", "-y", "s3.yaml"],
    ["storage", "delete", "-y", name],
  ]) {
    const { code, stderr } = await user.run(command);
    expect([code, stderr]).toEqual([
      1,
      expect.stringContaining(`is at ${store.url}, but the server now uses`),
    ]);
  }
  expect(other.requests).toEqual([]);
  await restartWith(store.env);
  expect(await user.json(["storage", "delete", "-y", name])).toMatchObject([{ outcome: "deleted" }]);
});

test.for([0, 3])(
  "a store that goes away in the final flush fails a job that exits %i, whose machine keeps the files",
  async (code) => {
    const [store, box] = await Promise.all([s3Store(), host()]);
    const name = bucketName();
    const user = await userOf([box], store, {
      resources: { job_recovery: { max_restarts_on_errors: 2 } },
      file_mounts: { "~/out": slowCache(name) },
      run: `echo precious >~/out/model; echo written; ${WAIT_FOR_GO}; exit ${code}`,
    });
    const jobs = managed(user);
    const id = await jobs.submit("task.yaml");
    await until(async () => (await jobs.log(id)).includes("written"));
    store.goAway();
    await box.sh("touch /tmp/go");
    const job = await jobs.reaches(id, "FAILED");
    expect(job).toMatchObject({ recovery_count: 0, failure: { code: "upload_failed" } });
    expect(job.failure_reason).toContain(`could not be uploaded to s3://${name}`);
    expect(/code 3/.test(job.failure_reason)).toBe(code === 3);
    expect(job.failure.next).toMatch(/keep the files for 30m/);
    expect((await user.ok(["status"])).stderr).toContain(`aloft jobs cancel ${id}`);

    await store.comeBack();
    await user.ok(["jobs", "cancel", "-y", `${id}`]);
    await jobs.done(id);
    expect(await store.rclone("cat", `bed:${name}/model`)).toBe("precious\n");
  },
);

test("a login is renewed by a later server, and down keeps unsent writes until it is told otherwise", async () => {
  const [store, box] = await Promise.all([s3Store(), host()]);
  const name = bucketName();
  store.access.tokenSeconds = 40;
  const user = await userOf([box], store, { file_mounts: { "~/out": slowCache(name) } });
  await user.ok(LAUNCH);
  const keyOnHost = () =>
    box.sh("grep -rhoE 'ASIA\\w+' --include=keys.json .aloft-nodes/*/.aloft-node | head -1");
  const firstKey = await keyOnHost();
  await user.killServer();
  for (const file of ["state.db", "state.db-wal"])
    expect(readFileSync(join(user.home, file), "latin1")).not.toContain(firstKey);
  store.access.expireTokens();
  store.access.tokenSeconds = undefined;
  await user.ok(["status"]);
  await until(async () => (await keyOnHost()) !== firstKey);
  await user.ok(["exec", "c", "echo renewed >~/out/a"]);
  expect(await store.rclone("cat", `bed:${name}/a`)).toBe("renewed\n");

  refuseWrites(store);
  await user.ok(["shell", "c", "--", "echo precious >~/out/b"]);
  const refused = await user.run(["down", "-y", "c"]);
  expect(refused.code).toBe(1);
  expect(refused.stderr).toMatch(/was not removed.*lacks 1 file.*AccessDenied.*--discard-writes/s);
  expect(await user.cluster("c")).toMatchObject({ status: "UP" });
  expect((await user.ok(["down", "-y", "--discard-writes", "c"])).stderr).toContain("lost with the cluster");
});

test("a new worker gets the cluster's mount, and stays until its writes are uploaded", async () => {
  const [store, ...boxes] = await Promise.all([s3Store(), host(), host()]);
  const name = bucketName();
  const user = await userOf(boxes, store, { file_mounts: { "~/out": slowCache(name) } });
  const resize = (nodes) => ["launch", "-yc", "c", "--resize", "--num-nodes", nodes];
  await user.ok(LAUNCH);
  await user.ok(resize("2"));
  refuseWrites(store);
  await user.ok(["shell", "c", "-w", "1", "--", "echo precious >~/out/a"]);
  expect((await user.run(resize("1"))).stderr).toMatch(/keeps its nodes.*lacks 1 file/s);
  store.intercept(undefined);
  await until(async () => (await user.run(resize("1"))).code === 0);
  expect(await store.rclone("cat", `bed:${name}/a`)).toBe("precious\n");
});

test("on a cloud, a mount and its cache come back after a stop", async () => {
  const [store, bed] = await Promise.all([s3Store(), gcpBed()]);
  const name = bucketName();
  const user = installation({ env: { ...bed.env, ...store.env }, config: await settings(["aws"]) });
  const task = { resources: { infra: "gcp" }, file_mounts: { "/out": { ...slowCache(name), store: "s3" } } };
  writeFiles(user.project, { "task.yaml": stringify(task) });
  await user.ok(LAUNCH);
  refuseWrites(store);
  await user.ok(["shell", "c", "--", "echo precious >/out/model"]);
  expect((await user.ok(["stop", "-y", "c"])).stderr).toContain("uploaded at the next start");
  expect((await user.run(["down", "-y", "c"])).stderr).toContain("`aloft start c` uploads them");

  store.intercept(undefined);
  store.access.expireTokens();
  await user.ok(["start", "-y", "c"]);
  expect(jobLines((await user.ok(["exec", "c", "cat /out/model"])).stdout)).toEqual(["precious"]);
  expect(await store.rclone("cat", `bed:${name}/model`)).toBe("precious\n");
});

test("on GCP the node's own identity takes over from a token that no server renews", async () => {
  const [store, bed] = await Promise.all([gcsStore(), gcpBed()]);
  const { cloud } = bed;
  const name = bucketName();
  await store.rclone("mkdir", `bed:${name}`);
  cloud.access.buckets.set(name, { policy: { version: 3, etag: "first", bindings: [] }, objects: new Map() });
  // One Google: both stand-ins honour each token, and the bucket's objects are in one and its policy in the other.
  cloud.issueToken = (holder) => {
    // rclone looks for the next token 70 seconds before the last one ends.
    const seconds = holder.includes("gserviceaccount") ? 3600 : 85;
    const token = store.gcs.logins.issue(undefined, Date.now() + seconds * 1000);
    cloud.tokens.set(token, holder);
    return { access_token: token, expires_in: seconds, token_type: "Bearer" };
  };
  const writers = new Set();
  store.intercept((request, response, passOn) => {
    const isOfObjects = request.url.includes(`/b/${name}`) && !/\/iam(\?|$)/.test(request.url);
    const holder = cloud.tokens.get(request.headers.authorization?.replace("Bearer ", ""));
    if (isOfObjects && request.method === "POST") writers.add(holder);
    return isOfObjects || request.url === "/v1/token" ? passOn() : cloud.handler(request, response);
  });
  const { CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE, CLOUDSDK_API_ENDPOINT_OVERRIDES_STS } = store.env;
  const env = { CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE, CLOUDSDK_API_ENDPOINT_OVERRIDES_STS };
  const run = "while sleep 0.5; do date >/out/now; done";
  const files = {
    "task.yaml": stringify({ resources: { infra: "gcp" }, file_mounts: { "/out": { name } }, run }),
  };
  const user = installation({ env: { ...bed.env, ...env }, files, config: await settings([]) });

  expect((await user.ok([...LAUNCH, "-d"])).stderr).not.toContain("renews it");
  await user.ok(["api", "stop"]);
  const [{ email }] = bed.instances()[0].instance.resource.serviceAccounts;
  expect(cloud.access.rightsOn(name, email)).toContain("create");
  await until(() => writers.has(email));
  await user.ok(["down", "-y", "c"]);
  expect(cloud.access.rightsOn(name, email)).toEqual([]);
});
