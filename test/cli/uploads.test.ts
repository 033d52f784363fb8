// What a task's paths mean to a real server over TCP.
import { randomUUID } from "node:crypto";
import { existsSync, readdirSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { Client } from "../../src/client/client.ts";
import { withUploads } from "../../src/client/uploads.ts";
import { writeCertificate } from "../support/certificate.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { team } from "../support/team.ts";
import { failureOf, filesIn, git, snapshot } from "../unit/sync/support.ts";

const SERVICE = { resources: { ports: 8080 }, service: { readiness_probe: "/", replicas: 1 } };
const taskOf = (fields, cwd = "/") => ({
  cwd,
  source: { file: "t.yaml", text: stringify({ run: "true", ...fields }) },
});

test("a remote caller learns nothing of the server's files, and cannot use them", async () => {
  const { server, call, user } = await team();
  const { token } = await user("ann", "admin");
  const present = join(server.userHome, "present");
  writeFiles(present, { canary: "server's own" });
  writeCertificate(present);
  git(present, "init", "-q");
  git(present, "commit", "-q", "--allow-empty", "-m", "first");

  const mount = (source) => ({ file_mounts: { "/data": source } });
  const ways = {
    workdir: (name) => taskOf({ ...SERVICE, workdir: `${server.userHome}/${name}` }),
    tilde: (name) => taskOf({ ...SERVICE, workdir: `~/${name}` }),
    cwd: (name) => taskOf({ ...SERVICE, workdir: "." }, `${server.userHome}/${name}`),
    flag: (name) => ({ ...taskOf(SERVICE), overrides: { workdir: `${server.userHome}/${name}` } }),
    git: (name) => ({ ...taskOf(SERVICE), overrides: { git_url: `file://${server.userHome}/${name}` } }),
    mount: (name) => taskOf({ ...SERVICE, ...mount(`${name}/canary`) }, server.userHome),
    bucket: (name) => taskOf({ ...SERVICE, ...mount({ name: "data", source: name }) }, server.userHome),
    list: (name) => taskOf({ ...SERVICE, ...mount({ name: "data", source: [name] }) }, server.userHome),
    tls: (name) => {
      const tls = { keyfile: `${name}/key.pem`, certfile: `${name}/cert.pem` };
      return taskOf({ ...SERVICE, service: { ...SERVICE.service, tls } }, server.userHome);
    },
  };
  const previews = ["clusters/c/launch/preview", "jobs/preview", "services/s/up/preview", "plan"];
  const readers = (way) => {
    if (way === "tls") return ["services/s/up"];
    const ofWorkdir = ["mount", "bucket", "list"].includes(way) ? [] : ["clusters/c/exec"];
    return ["clusters/c/launch", "jobs", "services/s/up", ...ofWorkdir];
  };

  for (const [way, taskFor] of Object.entries(ways)) {
    for (const path of [...previews, ...readers(way)]) {
      const ask = async (name) => {
        const request = previews.includes(path) ? {} : { request_id: randomUUID() };
        const { text } = await call(token, "POST", `/api/${path}`, { task: taskFor(name), ...request });
        return text.replaceAll(name, "NAME");
      };
      // Some warnings are given only once.
      await ask("missing");
      const answer = await ask("present");
      expect(answer, `${way} ${path}`).toBe(await ask("missing"));
      if (way === "tilde") expect(answer).not.toContain(server.userHome);
      if (!previews.includes(path)) expect(answer, `${way} ${path}`).toContain('"not_uploaded"');
    }
  }
  expect(existsSync(join(server.home, "cache", "git"))).toBe(false);
});

test("an upload is its user's alone, is bounded, and leaves out what must stay at home", async () => {
  const { server, url, call, user } = await team(undefined, { settings: "limits: {upload_gb: 0.001}" });
  const [ann, bob, eve] = [await user("ann"), await user("bob"), await user("eve", "viewer")];
  const project = scratch({ ".aloft/login": "token", ".gitignore": "*.log", "a.log": "", "main.py": "" });
  const home = join(project, ".aloft");
  const client = ({ token }) => new Client({ home, login: { endpoint: url, token } });
  const prepare = (who, fields, purpose = "launch") => {
    const body = { task: taskOf(fields, project), git: { token: "git-secret" } };
    return withUploads(client(who).connection, purpose, body, async (sent) => ({ sent, warnings: [] }));
  };
  const uploaded = () =>
    filesIn(join(server.home, "uploads")).flatMap((path) => /tree-[^/]+\/(.*)/.exec(path)?.[1] ?? []);

  const missing = await failureOf(
    client(ann).previewLaunch("c", { task: taskOf({ workdir: "typo" }, project) }),
  );
  expect(missing.message).toBe(`The workdir ${project}/typo does not exist.`);
  await prepare(ann, { workdir: "." }, "preview");
  expect(await failureOf(prepare(eve, { workdir: "." }))).toMatchObject({ code: "forbidden" });
  const ofToken = await failureOf(prepare(ann, { file_mounts: { "/t": ".aloft/login" } }));
  expect(ofToken.message).toContain("never uploaded");
  expect(existsSync(join(server.home, "uploads"))).toBe(false);

  const { sent } = await prepare(ann, { workdir: "." });
  expect(uploaded()).toEqual([".gitignore", "main.py"]);
  expect(JSON.stringify(sent)).not.toContain("git-secret");
  const launch = (who, task) => call(who.token, "POST", "/api/jobs", { task, request_id: randomUUID() });
  expect((await launch(bob, sent.task)).body.error.code).toBe("upload_missing");
  const astray = [{ ...sent.task.uploads[0], id: "../../cache" }];
  expect((await launch(ann, { ...sent.task, uploads: astray })).body.error.message).toContain("malformed");
  expect((await call(ann.token, "GET", "/api/uploads/..%2Fcache")).status).toBe(400);

  writeFiles(project, { "large.bin": "x".repeat(2 << 20) });
  const tooLarge = await failureOf(prepare(ann, { workdir: "." }));
  expect(tooLarge).toMatchObject({ code: "upload_limit", next: expect.stringContaining(".skyignore") });
  expect(readdirSync(join(server.home, "uploads"))).toHaveLength(1);
});

test("a client whose connection is cut goes on by itself, tells its progress, and can be aborted", async () => {
  const { server, url, user } = await team();
  const { token } = await user("ann");
  const MB = 2 ** 20;
  const project = scratch(Object.fromEntries([..."abcdefghijkl"].map((name) => [name, name.repeat(MB)])));
  // No connection carries all twelve files.
  const proxy = createServer((near) => {
    const far = connect(Number(new URL(url).port), "127.0.0.1");
    near.on("data", () => near.bytesRead > 10 * MB && near.destroy());
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from
        .on("error", () => {})
        .on("close", () => to.end())
        .pipe(to);
    }
  });
  await new Promise((resolve) => proxy.listen(0, "127.0.0.1", resolve));
  onTestFinished(() => void proxy.close());
  const login = { endpoint: `http://127.0.0.1:${proxy.address().port}`, token };
  const { connection } = new Client({ home: scratch(), login });
  const body = { task: taskOf({ workdir: "." }, project) };
  const upload = (options) =>
    withUploads(connection, "exec", body, async (sent) => ({ sent, warnings: [] }), options);

  const told = [];
  const { sent } = await upload({ onProgress: (progress) => told.push(progress) });
  expect(told.at(-1)).toMatchObject({
    message: `Uploading ${project}`,
    bytes: 12 * MB,
    total_bytes: 12 * MB,
  });
  const area = join(server.home, "uploads", readdirSync(join(server.home, "uploads"))[0]);
  const folder = join(area, sent.task.uploads[0].id);
  const tree = readdirSync(folder).find((name) => name.startsWith("tree-"));
  expect(snapshot(join(folder, tree))).toEqual(snapshot(project));

  writeFiles(project, { a: "changed" });
  const stop = new AbortController();
  await expect(upload({ signal: stop.signal, onProgress: () => stop.abort() })).rejects.toThrow(/cancelled/);
});
