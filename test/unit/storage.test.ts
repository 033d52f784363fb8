import { execFileSync } from "node:child_process";
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { STORE_LOGINS } from "../../src/providers/registry.ts";
import { checkBucketName } from "../../src/storage/bucket.ts";
import { agentFor } from "../../src/storage/connections.ts";
import { s3Site } from "../../src/storage/s3/sites.ts";
import { bucketUse, checkSource, parseBucketUrl } from "../../src/storage/storage.ts";
import { scratch } from "../support/scratch.ts";
import { CALL, failureOf, folder, storageIn } from "../support/storage.ts";

const KEYS = "aws_access_key_id = key\naws_secret_access_key = secret\n";
const R2_FILES = { ".cloudflare/r2.credentials": `[r2]\n${KEYS}`, ".cloudflare/accountid": "abc123\n" };

describe("names", () => {
  test.each([
    ["s3://data", { store: "s3", name: "data" }, ""],
    ["gs://Old_Name/a b/c%20/", { store: "gcs", name: "Old_Name" }, "a b/c%20"],
    ["cw://data/x", { store: "coreweave", name: "data" }, "x"],
    ["https://acct.blob.core.windows.net/box/a%20b", { store: "azure", name: "box", account: "acct" }, "a b"],
  ])("%s", (url, bucket, path) => {
    expect(parseBucketUrl(url)).toEqual({ bucket, path });
  });

  test.each([
    ["hf://me/model", "unsupported", "`hf`"],
    ["cos://us/data", "unsupported", "`ibm`"],
    ["s3://a b", "invalid_request", "not a bucket's URL"],
    ["s3://data/../other", "invalid_request", "not a bucket's URL"],
    ["https://acct.blob.core.windows.net/box?sig=SECRET", "invalid_request", "signature"],
  ])("%s is refused", async (url, kind, words) => {
    const failure = await failureOf(() => parseBucketUrl(url));
    expect(failure).toMatchObject({ class: kind, message: expect.stringContaining(words) });
    expect(JSON.stringify(failure)).not.toContain("SECRET");
  });

  test.each([
    ["s3", "my.data-1", ["ab", "My-data", "a..b", "10.0.0.1", "a_b", "xn--abc", "abc-s3alias"]],
    ["gcs", "my_data.1", ["google-data", "goog1", "a".repeat(64), "-abc"]],
    ["azure", "my-data-1", ["a--b", "a.b", "ab", "abc-"]],
    ["r2", "my-data", ["my.data"]],
    ["local", "a", ["..", ".aloft", "a/b", ""]],
  ])("of new buckets in %s", (store, good, bad) => {
    checkBucketName(store, good);
    for (const name of bad) expect(() => checkBucketName(store, name), name).toThrow("does not allow");
  });

  test("only a cloud's own store is shared with its nodes", () => {
    expect(bucketUse({ store: "s3", name: "a" }, true)).toEqual({ api: "s3", bucket: "a", canWrite: true });
    expect(bucketUse({ store: "r2", name: "a" }, true)).toBeUndefined();
  });
});

describe("the default store", () => {
  test("with no login is a folder, for local nodes alone", async () => {
    const { storage } = storageIn();
    expect(storage.defaultStore("local", {})).toBe("local");
    expect((await failureOf(() => storage.defaultStore("ssh", {}))).class).toBe("infeasible");
    expect((await failureOf(() => storage.named("r2", "data", {}))).next).toContain("r2.credentials");
  });

  test("is the task's cloud's, else the first that the config allows", () => {
    const azure = { AZURE_STORAGE_ACCOUNT: "acct", AZURE_STORAGE_KEY: "a2V5" };
    const { storage } = storageIn({ AWS_ACCESS_KEY_ID: "key", ...azure }, R2_FILES);
    expect(storage.defaultStore("azure", {})).toBe("azure");
    expect(storage.defaultStore("gcp", {})).toBe("s3");
    expect(storage.defaultStore("aws", { aws: { capabilities: ["compute"] } })).toBe("azure");
    expect(storage.defaultStore("ssh", { allowed_clouds: ["ssh", "cloudflare"] })).toBe("r2");
    expect(storage.named("azure", "data", {}).account).toBe("acct");
    expect(storage.named("azure", "data", { azure: { storage_account: "team" } }).account).toBe("team");
  });
});

test("each store with S3's API has its own endpoint", () => {
  storageIn(
    {},
    {
      ...R2_FILES,
      ".coreweave/cw.credentials": `[cw]\n${KEYS}`,
      ".coreweave/cw.config": "[profile cw]\r\nendpoint_url = https://cw.test\r\n",
      ".aws/credentials": `[nebius]\n${KEYS}`,
      ".aws/config": `[default]\nservices = mine\n[services mine]\nec2 =\n  endpoint_url = https://ec2.test
s3 =\n  endpoint_url = https://s3.test\n[profile nebius]\nregion = eu-north1\nendpoint_url = https://nebius.test\n`,
    },
  );
  const site = (store) => s3Site(store, STORE_LOGINS);
  expect(site("s3").endpoint).toBe("https://s3.test");
  vi.stubEnv("AWS_ENDPOINT_URL", "https://variable.test");
  expect(site("s3").endpoint).toBe("https://variable.test");
  expect(site("r2")).toMatchObject({ endpoint: "https://abc123.r2.cloudflarestorage.com", region: "auto" });
  expect(site("coreweave")).toMatchObject({ endpoint: "https://cw.test", isVirtualHosted: true });
  expect(site("nebius")).toMatchObject({ endpoint: "https://nebius.test", region: "eu-north1" });
});

test("a proxy is used, but for the hosts that are exempt", () => {
  storageIn({ HTTPS_PROXY: "proxy.test:3128", NO_PROXY: "other.test, .inside.test 10.0.0.0/8" });
  expect(agentFor(new URL("https://store.test")).proxy.href).toBe("http://proxy.test:3128/");
  for (const host of ["store.inside.test", "inside.test", "10.1.2.3"])
    expect(agentFor(new URL(`https://${host}`)).proxy, host).toBeUndefined();
});

describe("an upload", () => {
  async function emptyBucket() {
    const { storage, home } = storageIn();
    const bucket = storage.named("local", "data", {});
    await storage.ensure(bucket, CALL);
    const root = join(home, "buckets", "data");
    const upload = (source, options) => storage.upload(bucket, source, { ...CALL, ...options });
    return { storage, bucket, home, root, upload, held: () => readdirSync(root, { recursive: true }).sort() };
  }

  test("leaves out what is ignored, git's folder, links and pipes", async () => {
    const { upload, held } = await emptyBucket();
    const source = scratch({ ".gitignore": "*.log\n", "a.txt": "a", "b.log": "b", ".git/config": "secret" });
    symlinkSync("a.txt", join(source, "link"));
    execFileSync("mkfifo", [join(source, "pipe")]);
    const { warnings } = await upload(folder(source));
    expect(held()).toEqual([".gitignore", "a.txt"]);
    expect(warnings.sort()).toEqual([expect.stringContaining("pipe"), expect.stringContaining("the link")]);
  });

  test("of a list keeps the base names that were typed", async () => {
    const { upload, held } = await emptyBucket();
    const source = scratch({ "deep/a.txt": "a", "deep/set/b.txt": "b" });
    symlinkSync("deep/set", join(source, "alias"));
    await upload(
      { kind: "paths", paths: [join(source, "deep/a.txt"), join(source, "alias")] },
      { under: "run" },
    );
    expect(held()).toEqual(["run", "run/a.txt", "run/alias", "run/alias/b.txt"]);
  });

  test("refuses a bad source or name before it sends anything", async () => {
    const { upload, held } = await emptyBucket();
    const source = scratch({ "a.txt": "a" });
    expect(() => checkSource(folder(join(source, "none")))).toThrow("does not exist");
    expect((await failureOf(upload(folder(join(source, "a.txt"))))).next).toContain("in a list");
    if (process.platform !== "linux") return;
    writeFileSync(Buffer.from(`${source}/z\xff`, "latin1"), "z");
    expect((await failureOf(upload(folder(source)))).message).toContain("not UTF-8");
    expect(held()).toEqual([]);
  });

  test("starts a file again that changes meanwhile", async () => {
    const { upload, root } = await emptyBucket();
    const source = scratch({ big: Buffer.alloc(20 << 20) });
    const onProgress = vi.fn().mockImplementationOnce(() => appendFileSync(join(source, "big"), "more"));
    await upload(folder(source), { onProgress });
    expect(readFileSync(join(root, "big")).length).toBe((20 << 20) + 4);
  });

  test("does not replace a folder with a file", async () => {
    const { upload, root, held } = await emptyBucket();
    mkdirSync(join(root, "a/kept"), { recursive: true });
    expect((await failureOf(upload(folder(scratch({ a: "file" }))))).class).toBe("conflict");
    expect(held()).toEqual(["a", "a/kept"]);
  });

  test("finds unchanged files in a bucket that is too full to list", async () => {
    const { upload } = await emptyBucket();
    const files = Object.fromEntries(Array.from({ length: 1500 }, (_, index) => [`f${index}`, "same"]));
    await upload(folder(scratch(files)));
    const few = scratch(Object.fromEntries([...Object.entries(files).slice(0, 20), ["new", "new"]]));
    expect(await upload(folder(few))).toMatchObject({ files: 21, sentFiles: 1 });
  });

  test("a folder that the user put among the buckets is never deleted", async () => {
    const { storage, home } = await emptyBucket();
    mkdirSync(join(home, "buckets", "mine"));
    const bucket = storage.named("local", "mine", {});
    expect((await storage.ensure(bucket, CALL)).isOurs).toBe(false);
    expect(await storage.delete(bucket, CALL)).toBe("kept");
    expect(existsSync(join(home, "buckets", "mine"))).toBe(true);
  });
});
