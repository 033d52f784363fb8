// A user's area, filled over a real connection by the real sender, and by one that breaks the rules.
import { randomBytes, randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { UploadArea } from "../../../src/server/uploads/area.ts";
import { Storage } from "../../../src/storage/storage.ts";
import { Channel } from "../../../src/sync/channel.ts";
import { encodeFileHeader, encodeHello, encodeListing, FRAME, KIND } from "../../../src/sync/messages.ts";
import { sendTree } from "../../../src/sync/send.ts";
import { scratch, writeFiles } from "../../support/scratch.ts";
import { until } from "../../support/until.ts";
import { failureOf, filesIn, snapshot, socketPair } from "../sync/support.ts";

const MB = 2 ** 20;
const MINUTE_MS = 60_000;
const newId = (source = "a") => `${source.repeat(24)}-${randomBytes(12).toString("hex")}`;

function bed({ limitMb = 100 } = {}) {
  const folder = join(scratch(), "area");
  const ended = new Map();
  let aheadMs = 0;
  const clock = { now: () => Date.now() + aheadMs, uuid: randomUUID };
  const open = () =>
    new UploadArea(folder, { limitGb: limitMb / 1024, clock, hasEnded: async (id) => ended.get(id) });
  let area = open();

  async function connect(id) {
    const [near, far] = await socketPair();
    return { near, received: area.receive(id, async () => far) };
  }
  function use(id, requestId = randomUUID()) {
    ended.set(requestId, false);
    return { path: area.hold(id, { requestId }), end: () => ended.set(requestId, true) };
  }
  async function upload(source, id = newId()) {
    const { near, received } = await connect(id);
    const result = await sendTree(near, { source, ignoreRules: true }).finally(() => received);
    return { id, ...result };
  }
  /** Sends these frames, and gives the refusal if there is one. */
  async function raw(frames, id = newId()) {
    const { near, received } = await connect(id);
    const channel = new Channel(near);
    for (const frame of [[FRAME.hello, encodeHello(false)], ...frames]) channel.write(...frame);
    await received;
    for (;;) {
      const { type, pieces } = await channel.read();
      if (type === FRAME.done) return undefined;
      if (type === FRAME.failed) return JSON.parse(Buffer.concat(pieces).toString());
    }
  }
  return {
    folder,
    connect,
    use,
    upload,
    raw,
    area: () => area,
    restart: () => (area = open()),
    wait: (ms) => (aheadMs += ms),
    ids: () => fs.readdirSync(folder).sort(),
  };
}

const entry = (kind, name, rest = {}) => ({
  kind,
  name,
  mode: 0o755,
  size: 0,
  mtimeMs: 1e12,
  target: "",
  ...rest,
});
const LEAVE = entry(KIND.leave, "");
const inFolder = (name, ...entries) => [entry(KIND.folder, name), ...entries, LEAVE];
const listed = (...entries) => [[FRAME.listing, encodeListing(entries)], [FRAME.listingEnd]];
const tree = (...entries) => listed(...inFolder("", ...entries));
const content = (text, rest = {}) => [
  [FRAME.fileStart, encodeFileHeader({ mode: 0o644, size: text.length, mtimeMs: 1e12, ...rest })],
  [FRAME.fileData, Buffer.from(text)],
  [FRAME.fileEnd],
];

test("a second upload sends only changes, even after a restart, and leaves the first as it was", async () => {
  const { upload, use, restart } = bed();
  const source = scratch({ same: "1", "sub/edited": "2", removed: "3", "run.sh": "4", "é/ü": "5" });
  fs.symlinkSync("/etc/hostname", join(source, "link"));
  fs.mkdirSync(join(source, "empty"), 0o750);
  const before = snapshot(source);
  const first = use((await upload(source)).id).path;

  writeFiles(source, { "sub/edited": "two" });
  fs.rmSync(join(source, "removed"));
  fs.chmodSync(join(source, "run.sh"), 0o755);
  restart();
  const second = await upload(source);
  expect(second).toMatchObject({ sentFiles: 2, sentBytes: 4 });
  expect(snapshot(use(second.id).path)).toEqual(snapshot(source));
  expect(snapshot(first)).toEqual(before);

  const single = await upload(join(source, "same"), newId("b"));
  expect(fs.readFileSync(use(single.id).path, "utf8")).toBe("1");
  expect(await upload(join(source, "same"), newId("b"))).toMatchObject({ sentFiles: 0 });
});

test("a cut upload cannot be used, and the next goes on from it", async () => {
  const { connect, upload, use, folder } = bed();
  const source = scratch({ a: "first", b: "later" });
  for (const name of ["a", "b"]) fs.utimesSync(join(source, name), 1e9, 1e9);
  const { mode } = fs.statSync(join(source, "a"));
  const id = newId();
  const { near, received } = await connect(id);
  const channel = new Channel(near);
  const files = ["a", "b"].map((name) => entry(KIND.file, name, { size: 5 }));
  const frames = [...tree(...files), ...content("first", { mode: mode & 0o777 }), content("later")[0]];
  for (const frame of [[FRAME.hello, encodeHello(false)], ...frames]) channel.write(...frame);
  await until(
    () =>
      fs.existsSync(folder) &&
      fs.readdirSync(folder, { recursive: true }).some((name) => name.endsWith("/a")),
  );
  near.destroy();
  await received;

  expect(use(id).path).toBeUndefined();
  const again = await upload(source);
  expect(again.sentFiles).toBe(1);
  expect(snapshot(use(again.id).path)).toEqual(snapshot(source));
});

test("uploads at once do not mix, and an id is good once", async () => {
  const { upload, use } = bed();
  const sources = [1, 2, 3].map((n) => scratch({ [`only-${n}`]: "x", both: "y".repeat(n * MB) }));
  const sent = await Promise.all(sources.map((source) => upload(source)));
  expect(sent.map(({ id }) => snapshot(use(id).path))).toEqual(sources.map((source) => snapshot(source)));
  expect(await failureOf(upload(sources[1], sent[0].id))).toMatchObject({ class: "conflict" });
  expect(snapshot(use(sent[0].id).path)).toEqual(snapshot(sources[0]));
});

test("no listing or header writes outside its tree, or more than it declares", async () => {
  const { raw, use, folder } = bed({ limitMb: 1 });
  const outside = scratch({ canary: "mine" });
  const before = snapshot(outside);
  const file = (name, size = 1) => entry(KIND.file, name, { size });
  const link = (name, target = outside) => entry(KIND.link, name, { target });
  const refused = {
    "a parent": [tree(...inFolder("..", file("x"))), "is not allowed"],
    "a path": [tree(file("../../x")), "is not allowed"],
    "an absolute name": [tree(file(`${outside}/canary`)), "is not allowed"],
    "a zero byte": [tree(file("a\0b")), "is not allowed"],
    "a named root": [listed(file("../x")), "is not allowed"],
    "a link as the root": [listed(link("")), "no file or folder"],
    "a second root": [listed(...inFolder(""), file("")), "after its end"],
    "a folder over a link": [tree(link("a"), ...inFolder("a", file("canary"))), "twice"],
    "a file over a link": [[...tree(file("a"), link("a", `${outside}/canary`)), ...content("x")], "twice"],
    "a special file": [tree(entry(9, "pipe")), "unknown kind"],
    "a negative size": [tree(file("a", -1)), "no size"],
    "a size that is no number": [[...tree(file("a")), ...content("x", { size: Number.NaN })], "no size"],
    "a time that is no number": [tree(entry(KIND.folder, "a", { mtimeMs: Number.NaN })), "no time"],
    "a huge size": [tree(file("a", 2 ** 50)), "upload_limit"],
    "a huge header": [[...tree(file("a")), ...content("x", { size: 2 ** 50 })], "upload_limit"],
    "more than declared": [[...tree(file("a")), ...content("xyz", { size: 1 })], "longer"],
    "less than declared": [[...tree(file("a")), ...content("x", { size: 9 })], "shorter"],
    "data that is not wanted": [[[FRAME.fileData, Buffer.from("x")]], "unexpected frame"],
    "a long name": [tree(file("n".repeat(300))), "too long"],
    "endless links": [tree(...Array.from({ length: 300 }, (_, n) => link(`l${n}`))), "upload_limit"],
    "endless files": [tree(...Array.from({ length: 40_001 }, (_, n) => file(`${n}`, 0))), "too far ahead"],
  };
  for (const [name, [frames, words]] of Object.entries(refused)) {
    const id = newId();
    const refusal = JSON.stringify((await raw(frames, id)) ?? "accepted");
    expect(refusal, name).toContain(words);
    expect(refusal, name).not.toContain(folder);
    expect(use(id).path, name).toBeUndefined();
  }
  expect(snapshot(outside)).toEqual(before);
});

test("an earlier upload's link is neither written nor read through, and set-ID bits are dropped", async () => {
  const { raw, use } = bed();
  const outside = scratch({ canary: "mine" });
  const { size, mtimeMs, mode } = fs.statSync(join(outside, "canary"));
  const twin = (name) => entry(KIND.file, name, { size, mtimeMs, mode: mode & 0o777 });
  const links = [
    entry(KIND.link, "a", { target: outside }),
    entry(KIND.link, "b", { target: `${outside}/canary` }),
  ];
  expect(await raw(tree(...links))).toBeUndefined();

  const id = newId();
  const frames = [...tree(...inFolder("a", twin("canary")), twin("b")), ...content("sent", { mode: 0o6755 })];
  expect(await raw([...frames, ...content("sent", { mode: 0 })], id)).toBeUndefined();
  expect(snapshot(use(id).path)).toMatchObject({
    "a/canary": { content: "sent", mode: 0o100755 },
    b: { content: "sent", mode: 0o100400 },
  });
  expect(fs.readFileSync(join(outside, "canary"), "utf8")).toBe("mine");
});

test("the limit counts shared files once, and room is made only from what nothing holds", async () => {
  const { upload, use, restart, ids } = bed({ limitMb: 5 });
  const [big, other] = [scratch({ data: "x".repeat(3 * MB) }), scratch({ data: "y".repeat(3 * MB) })];
  const holds = [use((await upload(big)).id), use((await upload(big)).id)];
  restart();
  for (const hold of holds) {
    expect(await failureOf(upload(other, newId("b")))).toMatchObject({
      class: "quota",
      code: "upload_limit",
    });
    expect(filesIn(hold.path)).toEqual(["data"]);
    hold.end();
  }
  const { id } = await upload(other, newId("b"));
  expect(ids().filter((one) => one.startsWith("a"))).toEqual([]);
  // It waits for its request.
  expect(await failureOf(upload(big))).toMatchObject({ code: "upload_limit" });
  expect(filesIn(use(id).path)).toEqual(["data"]);
});

test("replaced and old uploads are pruned, unless a request or a job holds them", async () => {
  const { upload, use, area, wait, ids } = bed();
  const source = scratch({ "locked/file": "x" });
  fs.chmodSync(join(source, "locked/file"), 0o444);
  fs.chmodSync(join(source, "locked"), 0o555);
  const sent = [];
  for (let count = 0; count < 4; count++) {
    sent.push((await upload(source)).id);
    const now = Date.now();
    await until(() => Date.now() > now + 20);
  }
  fs.chmodSync(join(source, "locked"), 0o755);
  const [, queued, job, latest] = sent;
  const request = use(queued);
  const jobFolder = join(scratch({ "job/x": "" }), "job");
  const jobPath = area().hold(job, { folder: jobFolder });
  const leftAfter = async (ms) => {
    wait(ms);
    await area().tidy();
    return ids();
  };

  expect(await leftAfter(0)).toEqual(sent.toSorted());
  expect(await leftAfter(11 * MINUTE_MS)).toEqual([queued, job, latest].sort());
  request.end();
  expect(await leftAfter(0)).toEqual([job, latest].sort());
  expect(await leftAfter(8 * 1440 * MINUTE_MS)).toEqual([job]);
  expect(snapshot(jobPath)["locked/file"]).toMatchObject({ content: "x", mode: 0o100444 });
  fs.rmSync(jobFolder, { recursive: true });
  expect(await leftAfter(0)).toEqual([]);
});

test("a bucket is filled from an upload under the user's names, and no link in it is read", async () => {
  const { upload, use } = bed();
  const outside = scratch({ rules: "kept.txt\n" });
  const source = scratch({ "kept.txt": "x" });
  const sent = use((await upload(source)).id).path;
  fs.symlinkSync(join(outside, "rules"), join(sent, ".skyignore"));
  const home = scratch();
  const storage = new Storage({ home, installation: "test" });
  const bucket = { store: "local", name: "data" };
  await storage.ensure(bucket, { config: {} });
  const from = { kind: "paths", paths: [sent], uploadedFrom: ["/laptop/set"] };
  const { warnings } = await storage.upload(bucket, from, { config: {} });
  expect(filesIn(join(home, "buckets", "data"))).toEqual(["set/kept.txt"]);
  expect(warnings).toEqual(['Skipped the link "/laptop/set/.skyignore", since a bucket holds only files.']);
});
