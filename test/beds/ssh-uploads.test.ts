// A remote user's files, the whole way from their machine to a host.
import { randomUUID } from "node:crypto";
import { chmodSync, rmSync, symlinkSync } from "node:fs";
import { get } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { Client } from "../../src/client/client.ts";
import { withUploads } from "../../src/client/uploads.ts";
import { writeCertificate } from "../support/certificate.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { team } from "../support/team.ts";
import { until } from "../support/until.ts";
import { git } from "../unit/sync/support.ts";
import { host, labUser } from "./bed.ts";
import { SERVER } from "./service-suite.ts";

const ON_LAB = ["-y", "--infra", "ssh/lab"];

async function remoteUser(files) {
  const box = await host();
  const { server, url, user, laptop } = await team(labUser([box]));
  const { token } = await user("ann");
  return { box, server, url, token, ann: laptop(token, { files }) };
}

function commit(folder, files) {
  writeFiles(folder, files);
  git(folder, "add", "-A");
  git(folder, "commit", "-qm", "change");
  return git(folder, "rev-parse", "HEAD");
}

test("launch, exec and a git workdir get the user's files, and then only their changes", async () => {
  const task = "workdir: .\nfile_mounts: {~/note: ~/note}\nrun: ./show.sh; cat ~/note; readlink link; ls";
  const files = {
    "task.yaml": task,
    "show.sh": "cat word",
    word: "one\n",
    ".gitignore": "*.log",
    "a.log": "",
  };
  const { server, url, token, ann } = await remoteUser(files);
  writeFiles(ann.userHome, { note: "ann's note\n" });
  writeFiles(server.userHome, { note: "canary\n" });
  chmodSync(join(ann.project, "show.sh"), 0o755);
  symlinkSync(join(server.userHome, "note"), join(ann.project, "link"));
  const { stdout } = await ann.ok(["launch", ...ON_LAB, "-c", "c", "task.yaml"]);
  for (const line of ["one", "ann's note", join(server.userHome, "note")]) expect(stdout).toContain(line);
  expect(stdout).not.toMatch(/canary|a\.log/);
  const shown = JSON.stringify(await ann.cluster("c", "-v"));
  expect(shown).toContain(ann.project);
  expect(shown).not.toContain(server.home);

  // Between an upload and its use come another upload of that folder, and a restart.
  writeFiles(ann.project, { word: "two\n" });
  const aloft = new Client({ home: ann.home, login: { endpoint: url, token } });
  const exec = { task: { command: "cat word", overrides: { workdir: "." }, cwd: ann.project } };
  const early = await withUploads(aloft.connection, "exec", exec, async (body) => ({ body, warnings: [] }));
  writeFiles(ann.project, { word: "three\n" });
  const changed = await ann.ok(["exec", "c", "--workdir", ".", "cat word"]);
  expect(changed.stdout).toContain("three");
  expect(changed.stderr).toContain("Files are synced (1 sent).");
  await server.killServer();
  await server.ok(["api", "start", "--deploy", "--host", "127.0.0.1", "--port", new URL(url).port]);
  const body = { ...early.body, request_id: randomUUID() };
  await aloft.connection.json({ method: "POST", path: "/api/clusters/c/exec", body });
  await ann.jobReaches("c", 3, "SUCCEEDED");
  expect((await ann.ok(["logs", "c", "3"])).stdout).toContain("two");

  const repository = scratch();
  git(repository, "init", "-qb", "trunk");
  commit(repository, { "old.txt": "" });
  const fromGit = ["exec", "c", "--git-url", `file://${repository}`, 'echo "on $GIT_BRANCH"; ls *.txt'];
  expect((await ann.ok(fromGit)).stdout).toMatch(/on trunk.*old\.txt/s);
  rmSync(join(repository, "old.txt"));
  const head = commit(repository, { "new.txt": "new" });
  expect((await ann.ok(fromGit)).stdout.match(/\w+\.txt/g)).toEqual(["new.txt"]);
  expect(JSON.stringify(await ann.job("c", 5))).toContain(head);
});

test("a managed job recovers with the user's files gone, and a service gets its TLS files", async () => {
  const job = `
workdir: app
resources: {job_recovery: {max_restarts_on_errors: 1}}
run: |
  cat word >>/tmp/runs; rm word
  until [ -e /tmp/go ]; do sleep 0.05; done
  [ $(wc -l </tmp/runs) = 2 ]
`;
  const web = `
workdir: web
resources: {ports: 8080}
service:
  readiness_probe: {path: /, endpoint_probe_interval_seconds: 0.5}
  replicas: 1
  tls: {keyfile: web/key.pem, certfile: web/cert.pem}
run: ls >/tmp/served; exec perl serve.pl
`;
  const files = { "job.yaml": job, "app/word": "kept\n", "web.yaml": web, "web/serve.pl": SERVER };
  const { box, ann } = await remoteUser(files);
  await ann.ok(["jobs", "launch", ...ON_LAB, "-d", "job.yaml"]);
  rmSync(join(ann.project, "app"), { recursive: true });
  await box.sh("touch /tmp/go");
  await ann.ok(["jobs", "logs", "1"]);
  expect(await box.sh("cat /tmp/runs")).toBe("kept\nkept");

  const ca = writeCertificate(join(ann.project, "web"));
  const { endpoint } = await ann.json(["serve", "up", ...ON_LAB, "-n", "web", "web.yaml"]);
  const ask = () => new Promise((resolve, reject) => get(endpoint, { ca }, resolve).on("error", reject));
  await until(async () => (await text(await ask())) === "1");
  expect(await box.sh("cat /tmp/served")).toBe("cert.pem\nserve.pl");
});
