// What differs from store to store: marks, public buckets, logins and accounts.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readdir, readFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { CreateMultipartUploadCommand, S3Client } from "@aws-sdk/client-s3";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { azureAccount } from "../support/azure/account.ts";
import { installation } from "../support/installation.ts";
import { scratch } from "../support/scratch.ts";
import { CALL, failureOf, folder, storageIn } from "../support/storage.ts";
import { until } from "../support/until.ts";
import { serve } from "./instances.ts";
import { answerAsS3, azureStore, bucketName, gcsStore, rcloneEnvironment, s3Store } from "./stores-bed.ts";
import { USER_KEY } from "./stores-s3-access.ts";

async function using(starting) {
  const store = await starting;
  const { storage, stranger } = storageIn(store.env);
  const bucket = storage.named(store.name, bucketName(), {});
  const inspect = (path = "") => storage.inspect({ bucket, path }, CALL);
  const upload = (files) => storage.upload(bucket, folder(scratch(files)), CALL);
  return { store, storage, stranger, bucket, inspect, upload, remote: `bed:${bucket.name}` };
}

describe("S3", () => {
  test("a bucket is made in the profile's region, and deleted with its versions and unfinished uploads", async () => {
    const { store, storage, bucket, inspect, upload, remote } = await using(s3Store());
    vi.stubEnv("AWS_REGION", "eu-west-1");
    // A region of AWS means nothing to another endpoint.
    await storage.ensure(bucket, { ...CALL, region: "us-west-2" });
    vi.stubEnv("AWS_REGION", "us-east-1");
    expect((await inspect()).region).toBe("eu-west-1");
    await store.rclone("backend", "versioning", remote, "Enabled");
    await upload({ "a +%": "1", b: "1" });
    await upload({ "a +%": "2" });
    await store.rclone("deletefile", `${remote}/b`);
    const client = new S3Client({ region: "eu-west-1", forcePathStyle: true });
    await client.send(new CreateMultipartUploadCommand({ Bucket: bucket.name, Key: "half" }));
    expect(await storage.delete(bucket, CALL)).toBe("deleted");
    expect((await inspect()).state).toBe("missing");
    expect(store.requests).toContainEqual(expect.stringMatching(/^DELETE .*half.*uploadId/));
  });

  test.each([
    ["is marked by the next try", false],
    ["is left alone once it holds somebody's data", true],
  ])("a bucket whose maker crashed before marking it %s", async (_, isFilled) => {
    const { store, storage, bucket, remote } = await using(s3Store());
    const crash = new AbortController();
    store.intercept((request, _response, passOn) =>
      request.url.includes("tagging") ? crash.abort("crash") : passOn(),
    );
    await expect(storage.ensure(bucket, { ...CALL, signal: crash.signal })).rejects.toBe("crash");
    store.intercept(undefined);
    if (isFilled) await store.rclone("touch", `${remote}/theirs`);
    expect((await storage.ensure(bucket, CALL)).isOurs).toBe(!isFilled);
    await store.rclone("touch", `${remote}/later`);
    expect(await storage.delete(bucket, CALL)).toBe(isFilled ? "kept" : "deleted");
  });

  test("R2 has its own keys, and no tags, versions or tokens", async () => {
    const store = await s3Store();
    let failsToDelete = true;
    store.intercept((request, response, passOn) => {
      if (/[?&](tagging|versions)/.test(request.url)) return answerAsS3(response, 501, "NotImplemented");
      const isLast = request.method === "DELETE" && /^\/[^/]+\/?$/.test(request.url);
      if (isLast && failsToDelete) return answerAsS3(response, 409, "BucketNotEmpty");
      return passOn();
    });
    const files = {
      ".cloudflare/r2.credentials": `[r2]\naws_access_key_id = ${USER_KEY}\naws_secret_access_key = r2-secret\n`,
      ".cloudflare/r2.config": `[profile r2]\nendpoint_url = ${store.url}\n`,
    };
    const { storage, stranger } = storageIn({ ...store.env, AWS_ACCESS_KEY_ID: "FOR-AWS" }, files);
    const [bucket, copy] = [bucketName(), bucketName()].map((name) => storage.named("r2", name, {}));
    await store.rclone("mkdir", `bed:${copy.name}`);
    expect((await storage.ensure(bucket, CALL)).isOurs).toBe(true);
    await storage.upload(bucket, folder(scratch({ a: "a" })), CALL);
    expect(await storage.access(bucket, true, CALL)).toMatchObject({
      expiresAt: null,
      isUnscoped: true,
      store: { region: "auto", login: { accessKeyId: USER_KEY, secretAccessKey: "r2-secret" } },
    });
    await store.rclone("copy", `bed:${bucket.name}`, `bed:${copy.name}`);
    expect(await storage.delete(copy, CALL)).toBe("kept");
    expect(await stranger.delete(bucket, CALL)).toBe("kept");
    expect((await failureOf(storage.delete(bucket, CALL))).class).toBe("conflict");
    failsToDelete = false;
    expect(await storage.delete(bucket, CALL)).toBe("deleted");
  });

  test("a node gets the user's keys where there can be no token, and is told so", async () => {
    const { store, storage, bucket } = await using(s3Store());
    await storage.ensure(bucket, CALL);
    store.access.mayFederate = false;
    const access = () => storage.access(bucket, true, CALL);
    expect(await access()).toMatchObject({ isUnscoped: true, store: { login: { accessKeyId: USER_KEY } } });
    vi.stubEnv("AWS_SESSION_TOKEN", "session");
    expect(await access()).toMatchObject({ expiresAt: null, hasUnknownExpiry: true });
    vi.stubEnv("AWS_CREDENTIAL_EXPIRATION", "2100-01-01T00:00:00Z");
    expect((await access()).expiresAt).toBe(Date.parse("2100-01-01T00:00:00Z"));
  });

  test("a remote user's node gets a token for its bucket, and the server's keys only if an admin shares them", async () => {
    const { store, storage, bucket } = await using(s3Store());
    await storage.ensure(bucket, CALL);
    const access = (isAdmin, sharedStores = []) =>
      storage.access(bucket, true, { config: { remote: { isAdmin, powers: [], sharedStores } } });
    expect((await access(false)).store.login.accessKeyId).not.toBe(USER_KEY);
    store.access.mayFederate = false;
    expect((await failureOf(access(false, ["r2"]))).next).toContain("add s3 to `shared_store_logins`");
    for (const granted of [await access(false, ["s3"]), await access(true)])
      expect(granted.store.login.accessKeyId).toBe(USER_KEY);
  });

  test("a denied bucket and a bad login are told apart, and a public bucket needs none", async () => {
    const { store, storage, bucket, inspect, upload } = await using(s3Store());
    await storage.ensure(bucket, CALL);
    await upload({ a: "a" });
    store.access.foreign.add(bucket.name);
    expect(await inspect()).toMatchObject({ state: "denied", failure: { class: "permission" } });
    expect((await failureOf(storage.delete(bucket, CALL))).class).toBe("permission");
    vi.stubEnv("AWS_ACCESS_KEY_ID", "REVOKED");
    expect(await inspect()).toMatchObject({ state: "denied", failure: { class: "auth" } });
    vi.stubEnv("AWS_ACCESS_KEY_ID", undefined);
    expect((await inspect()).failure.message).toBe("No AWS credentials were found.");
    store.access.publicBuckets.add(bucket.name);
    expect(await inspect("a")).toMatchObject({ kind: "object", isAnonymous: true, canWrite: false });
    expect((await storage.access(bucket, false, CALL)).store.login).toEqual({ kind: "anonymous" });
    // A renewal must not leave a mount that is written to with no login.
    expect((await failureOf(storage.access(bucket, true, CALL))).class).toBe("auth");
  });
});

describe("Cloud Storage", () => {
  test("a new bucket is private, and is deleted with its versions", async () => {
    const { store, storage, bucket, upload } = await using(gcsStore());
    expect((await storage.ensure(bucket, { ...CALL, region: "europe-west4" })).region).toBe("europe-west4");
    const { resource } = store.gcs.buckets.get(bucket.name);
    expect(resource.iamConfiguration.publicAccessPrevention).toBe("enforced");
    resource.versioning = { enabled: true };
    store.gcs.pageSize = 2;
    for (const content of ["1", "2", "3"]) await upload({ a: content, b: content });
    expect((await failureOf(upload({ "two\nlines": "" }))).next).toContain("Rename");
    await storage.delete(bucket, CALL);
    expect(store.gcs.buckets.size).toBe(0);
  });

  test("it tells what the user may do with somebody else's bucket", async () => {
    const { store, bucket, inspect } = await using(gcsStore());
    const { logins } = store.gcs;
    store.gcs.addBucket({ name: bucket.name });
    logins.foreign.set(bucket.name, null);
    expect(await inspect()).toMatchObject({ state: "denied", failure: { class: "permission" } });
    logins.foreign.set(bucket.name, "objectViewer");
    expect(await inspect()).toMatchObject({ state: "readable", canWrite: false });
    logins.refreshToken = "another";
    expect(await inspect()).toMatchObject({ state: "denied", failure: { class: "auth" } });
    logins.publicBuckets.add(bucket.name);
    expect(await inspect()).toMatchObject({ isAnonymous: true, canWrite: false });
  });

  test("the stand-in refuses what is not in Google's API", async () => {
    const store = await gcsStore();
    const headers = { authorization: `Bearer ${store.gcs.logins.issue()}` };
    const body = JSON.stringify({ name: "data", tags: {} });
    await fetch(`${store.url}/storage/v1/b?project=${store.gcs.project}`, { method: "POST", headers, body });
    await fetch(`${store.url}/storage/v1/b/data/o?version=true`, { headers });
    expect(store.gcs.violations.splice(0)).toEqual([
      "storage.buckets.insert's body.tags is not in the API",
      "storage.objects.list's version is not in the API",
    ]);
  });

  test("rclone mounts the stand-in with a node's token, until that ends", async () => {
    const { store, storage, bucket, upload, remote } = await using(gcsStore());
    await storage.ensure(bucket, CALL);
    await upload({ "in/a": "hello" });
    const { endpoint, login } = (await storage.access(bucket, true, CALL)).store;
    const settings = { type: "gcs", endpoint, access_token: login.accessToken };
    const env = rcloneEnvironment({ ...settings, bucket_policy_only: true, no_check_bucket: true });
    const point = scratch();
    const mount = spawn(process.env.ALOFT_RCLONE, ["mount", remote, point], { env, stdio: "ignore" });
    onTestFinished(async () => {
      if (mount.kill()) await once(mount, "exit");
    });
    await until(async () => (await readdir(point)).includes("in"));
    expect(await readFile(join(point, "in/a"), "utf8")).toBe("hello");
    const big = randomBytes(17 << 20);
    await writeFile(join(point, "part"), big);
    await rename(join(point, "part"), join(point, "whole"));
    expect(store.gcs.buckets.get(bucket.name).objects.get("whole").content.equals(big)).toBe(true);
    store.gcs.logins.expireTokens();
    await expect(writeFile(join(point, "late"), "late")).rejects.toThrow("EIO");
  });
});

describe("Azure", () => {
  test("a wrong key is a bad login, and a public container needs none", async () => {
    const { store, storage, bucket, inspect, upload } = await using(azureStore());
    await storage.ensure(bucket, CALL);
    expect((await failureOf(upload({ "back\\slash": "" }))).next).toContain("Rename");
    const open = { ...bucket, name: bucketName() };
    await store.rclone("mkdir", "--azureblob-public-access", "container", `bed:${open.name}`);
    const wrong = store.env.AZURE_STORAGE_CONNECTION_STRING.replace(store.key, btoa("wrong"));
    vi.stubEnv("AZURE_STORAGE_CONNECTION_STRING", wrong);
    expect((await inspect()).state).toBe("denied");
    // Unlike Azure, Azurite overlooks a wrong key when the container is public.
    store.intercept((request, response, passOn) =>
      request.headers.authorization ? response.writeHead(403).end() : passOn(),
    );
    expect((await storage.access(open, false, CALL)).store.login).toEqual({ kind: "anonymous" });
  });

  test("a storage account is made for the first container, and never public", async () => {
    const store = await azureStore();
    const made = new Map();
    const manager = await serve(async (request, response) => {
      const { pathname: id } = new URL(request.url, "http://manager");
      const body = await text(request);
      if (request.method === "PUT") made.set(id, JSON.parse(body));
      const accounts = [...made].filter(([path]) => path.endsWith("/storageAccounts/newaccount"));
      const properties = { primaryEndpoints: { blob: `${store.url}/newaccount/` } };
      const reply = {
        storageAccounts: {
          value: accounts.map(([id, { location }]) => ({ id, name: "newaccount", location, properties })),
        },
        checkNameAvailability: { nameAvailable: accounts.length === 0 },
        listKeys: { keys: [{ value: store.key }] },
      }[id.split("/").at(-1)];
      const found = reply ?? made.get(id);
      response
        .writeHead(found ? 200 : 404)
        .end(JSON.stringify(found ?? { error: { code: "ResourceGroupNotFound", message: "" } }));
    });
    const env = { ...(await azureAccount()).env, AZURE_RESOURCE_MANAGER_ENDPOINT: manager };
    const { storage } = storageIn(env);
    expect(storage.named("azure", "data", {}).account).toMatch(/^aloft[0-9a-f]{19}$/);
    const bucket = storage.named("azure", bucketName(), { azure: { storage_account: "newaccount" } });
    expect((await storage.inspect({ bucket, path: "" }, CALL)).state).toBe("missing");
    expect(made.size).toBe(0);
    const found = await storage.ensure(bucket, { ...CALL, region: "westus2" });
    expect(found).toMatchObject({ isOurs: true, region: "westus2", canWrite: true });
    expect([...made.values()].at(-1).properties.allowBlobPublicAccess).toBe(false);
    expect(JSON.stringify(await storage.access(bucket, true, CALL))).not.toContain(store.key);

    // The built server loads this login from a file of its own.
    const task = `file_mounts: {~/in: "https://newaccount.blob.core.windows.net/${bucket.name}"}`;
    const user = installation({ env, files: { "task.yaml": task } });
    await user.ok(["launch", "--dryrun", "--infra", "local", "task.yaml"]);
    await storage.delete(bucket, CALL);
    const { stderr } = await user.run(["launch", "--dryrun", "--infra", "local", "task.yaml"]);
    expect(stderr).toContain("ContainerNotFound");
  });
});
