// Commands that need no server, and must not start one.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { CLI, installation } from "../support/installation.ts";
import { writeFiles } from "../support/scratch.ts";

const startedServer = (aloft) => existsSync(join(aloft.home, "server"));

test("help, the version and the server's state are shown without starting it", async () => {
  const aloft = installation();
  const { stdout: help } = await aloft.ok(["--help"]);
  expect(help).toMatch(/^ {2}launch +Create/m);
  expect(help).not.toMatch(/^ {2}(debug-dump|ssh-proxy|__complete)/m);
  expect((await aloft.ok([])).stdout).toBe(help);
  expect((await aloft.ok(["-v"])).stdout).toMatch(/^aloft, version \d+\.\d+\.\d+\n$/);
  const info = await aloft.json(["api", "info"]);
  expect(info.server).toMatchObject({ status: "stopped", pid: null });
  expect((await aloft.ok(["--commit"])).stdout).toContain(info.client.commit);
  expect(await aloft.json(["api", "stop"])).toEqual({ stopped: false, pid: null });
  expect((await aloft.ok(["ssh", "down"])).stderr).toContain("need no preparation");
  expect(startedServer(aloft)).toBe(false);
});

test("usage errors exit 2, and are JSON when that was asked for", async () => {
  const aloft = installation();
  for (const [line, text] of [
    ["lanch -c dev", "Did you mean launch?"],
    ["launch --gpu L4", "Did you mean --gpus?"],
    ["launch --env UNSET_VARIABLE true", "UNSET_VARIABLE"],
    ["launch --env-file none.env true", "none.env"],
    ["launch --workdir nowhere true", "not a folder"],
    ["exec dev", "a task file or a command"],
    ["serve up none.yaml", "There is no file at none.yaml."],
    ["down", "--all"],
    ["start dev --down", "--idle-minutes-to-autostop"],
    ["status --ip", "exactly one cluster"],
    ["logs dev 1 2", "--sync-down"],
    ["logs dev one", "not the id of a job"],
    ["logs dev --worker 1", "--provision"],
    ["api logs", "--server-logs"],
    ["api start --port 70000", "65535"],
    ["audit --since then", "such as 2h"],
    ["tokens create --expires 30", "such as 12h"],
    ["users set ana --budget much", "takes dollars"],
  ]) {
    const { code, stdout, stderr } = await aloft.run([...line.split(" "), "-o", "json"]);
    const message = expect.stringContaining(text);
    expect({ code, stderr }, line).toEqual({ code: 2, stderr: message });
    expect(JSON.parse(stdout), line).toMatchObject({ error: { code: "usage", message } });
  }
  expect(await aloft.run(["down", "-y", ""])).toMatchObject({ code: 2, stdout: "" });
  expect(startedServer(aloft)).toBe(false);
});

test("a mistyped secret is not echoed", async () => {
  const aloft = installation();
  for (const flag of ["--secert=TOKEN=hunter2", "--secret=hunter2", "--secret=1A=hunter2"]) {
    const { code, stderr } = await aloft.run(["launch", flag, "true"]);
    expect(code).toBe(2);
    expect(stderr).not.toContain("hunter2");
  }
});

test("what is not built is refused by name", async () => {
  const aloft = installation();
  for (const [line, name] of [
    ["jobs pool apply -p x task.yaml", "aloft jobs pool"],
    ["jobs launch --pool x task.yaml", "aloft jobs launch --pool"],
    ["gpus label --help", "aloft gpus label"],
    ["api start --enable-basic-auth", "--enable-basic-auth"],
    ["launch -y --clone old", "--clone"],
    ["launch -y -w team", "--workspace team"],
    ["launch -y recipes:train", "recipes:"],
  ]) {
    const { code, stderr } = await aloft.run(line.split(" "));
    expect(code, line).toBe(1);
    expect(stderr, line).toMatch(new RegExp(`does not support .*${name}.* yet.\nNext: `));
  }
  expect(startedServer(aloft)).toBe(false);
});

test("a stack trace appears only when debugging", async () => {
  const aloft = installation();
  const hasTrace = async (line, env) => /^ +at /m.test((await aloft.run(line.split(" "), { env })).stderr);
  expect(await hasTrace("validate none.yaml")).toBe(false);
  expect(await hasTrace("--debug validate none.yaml")).toBe(true);
  expect(await hasTrace("validate none.yaml --debug")).toBe(true);
  expect(await hasTrace("validate none.yaml", { SKYPILOT_DEBUG: "1" })).toBe(true);
});

test("a missing or unparsable task file is not run as a command, even with --yes", async () => {
  const aloft = installation({ files: { "broken.yaml": "name: a\nrun: [\n" } });
  for (const [file, reason] of [
    ["none.yaml", "There is no file"],
    ["broken.yaml", "not valid YAML"],
  ]) {
    const { code, stderr } = await aloft.run(["launch", "-y", file], { input: "\n" });
    expect(code).toBe(1);
    expect(stderr).toContain(reason);
    expect(stderr).toContain("[y/N]");
  }
  expect(startedServer(aloft)).toBe(false);
});

test("validate summarizes a file, or lists all its problems", async () => {
  const files = {
    "good.yaml": "name: train\nworkdir: /nowhere\nenvs: {A: null}\nsecrets: {B: null}\nrun: echo\n",
    "bad.yaml": "resources:\n  memroy: 3\n  cpus: many\n",
    "more.env": "C=1\n",
  };
  const aloft = installation({ files });
  const flags = ["--env", "A=1", "--secret", "B=2", "--env-file", "more.env"];
  expect(await aloft.json(["validate", "good.yaml", ...flags])).toMatchObject({
    kind: "task",
    name: "train",
    tasks: [{ env_keys: ["A", "C"], secret_keys: ["B"] }],
  });
  const { code, stdout } = await aloft.run(["validate", "bad.yaml", "-o", "json"]);
  expect(code).toBe(1);
  expect(JSON.parse(stdout).error).toMatchObject({ code: "invalid_task" });
  expect(stdout).toMatch(/bad\.yaml:2.*memory.*bad\.yaml:3.*cpus/s);
  expect(JSON.parse((await aloft.ok(["schema"])).stdout).$schema).toContain("json-schema.org");
  expect(startedServer(aloft)).toBe(false);
});

test("config trust vouches for this folder's file", async () => {
  const aloft = installation({ files: { ".sky.yaml": "{}\n" } });
  expect(await aloft.json(["config", "trust"])).toEqual({ trusted: join(aloft.project, ".sky.yaml") });
  expect((await aloft.run(["config", "trust"], { cwd: aloft.root })).code).toBe(1);
});

test("the server's log can be read and followed while it is down", async () => {
  const aloft = installation();
  const write = (text) => writeFiles(aloft.home, { "server/server.log": text });
  write("one\ntwo\nthree\n");
  expect((await aloft.ok(["api", "logs", "--server-logs", "--no-follow"])).stdout).toBe("one\ntwo\nthree\n");
  const following = aloft.start(["api", "logs", "--server-logs", "--tail", "2"]);
  await following.printed("three");
  expect(following.stdout).toBe("two\nthree\n");
  write("rotated\n");
  await following.printed("rotated");
});

describe("completion in bash", () => {
  /** What a tab after `line` offers, in a bash that has read ~/.bashrc. */
  function tab(aloft, line) {
    const script = `. ~/.bashrc; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
      handler=$(complete -p aloft); handler=\${handler##*-F }; \${handler%% *}; echo "\${COMPREPLY[*]}"`;
    const env = { ...aloft.env, PATH: [dirname(CLI), dirname(process.execPath), process.env.PATH].join(":") };
    return execFileSync("bash", ["-c", script, "bash", ...line.split(" ")], { env, encoding: "utf8" }).trim();
  }

  test("offers commands, flags, choices and the clusters last known", async () => {
    const aloft = installation({ homeName: "it's home" });
    writeFiles(aloft.home, { "ssh/config": "Host dev dev.0.aloft\nHost dev-worker1 dev.1.aloft\n" });
    await aloft.ok(["--install-shell-completion", "bash"]);
    expect(tab(aloft, "aloft la")).toBe("launch");
    expect(tab(aloft, "aloft down --pu")).toBe("--purge");
    expect(tab(aloft, "aloft status -o ")).toBe("table json");
    expect(tab(aloft, "aloft logs ")).toBe("dev");
    expect(startedServer(aloft)).toBe(false);
  });

  test("is installed once, and removed without a trace", async () => {
    const aloft = installation({ env: { SHELL: "/bin/bash" } });
    const startup = () => readFileSync(join(aloft.userHome, ".bashrc"), "utf8");
    writeFiles(aloft.userHome, { ".bashrc": "export A=é\n" });
    await aloft.ok(["--install-shell-completion", "auto"]);
    await aloft.ok(["--install-shell-completion", "auto"]);
    expect(startup().trim().split("\n")).toHaveLength(2);
    await aloft.ok(["--uninstall-shell-completion", "auto"]);
    expect(startup()).toBe("export A=é\n");
  });
});

test("--env-file is Aloft's to read, not Node's", () => {
  const aloft = installation({ files: { "task.yaml": "run: echo\n" } });
  const script = '"$0" validate task.yaml -o json --env-file <(echo NODE_OPTIONS=--unknown)';
  const env = { ...aloft.env, PATH: `${dirname(process.execPath)}:${process.env.PATH}` };
  const stdout = execFileSync("bash", ["-c", script, CLI], { env, cwd: aloft.project, encoding: "utf8" });
  expect(JSON.parse(stdout).tasks[0].env_keys).toEqual(["NODE_OPTIONS"]);
});
