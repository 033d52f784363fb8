// A home of the soak's own, and a copy of the build, which a later build cannot disturb.
import { execFile } from "node:child_process";
import {
  appendFileSync,
  cpSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  symlinkSync,
} from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { writeFiles } from "../support/installation.mjs";
import { plantedCode } from "./plants.mjs";

const source = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

function copyBuild(program, plants) {
  for (const path of ["bin", "dist", "package.json"])
    cpSync(source(path), join(program, path), { recursive: true });
  symlinkSync(realpathSync(source("node_modules")), join(program, "node_modules"));
  const probe = join(program, "probe.cjs");
  cpSync(source("bench/soak/probe.cjs"), probe);
  mkdirSync(join(program, "readings"));
  const append = (name, line) => appendFileSync(join(program, "dist", `${name}.cjs`), `\n${line}\n`);
  for (const name of ["server", "agent", "balancer"]) append(name, `require(${JSON.stringify(probe)});`);
  for (const line of plantedCode(plants)) append("server", line);
}

export function createSite(plants) {
  const root = realpathSync(mkdtempSync(join(tmpdir(), "aloft-soak-")));
  const [program, project, userHome] = ["program", "project", "user"].map((name) => join(root, name));
  const home = join(userHome, ".aloft");
  mkdirSync(home, { recursive: true });
  copyBuild(program, plants);
  writeFiles(project, { "app/replica.mjs": readFileSync(source("test/support/service-replica.mjs")) });

  // The SDK reads this process's variables, and must find none of the user's own settings or logins.
  const PATH = [dirname(process.execPath), process.env.PATH].join(delimiter);
  for (const name of Object.keys(process.env)) delete process.env[name];
  Object.assign(process.env, { PATH, HOME: userHome, ALOFT_HOME: home, AWS_EC2_METADATA_DISABLED: "true" });
  process.chdir(project);

  async function cli(...args) {
    const { stdout } = await promisify(execFile)(join(program, "bin/aloft"), args, { timeout: 120_000 });
    return stdout;
  }

  /** Everything that the soak started, however it was detached, names this folder in its variables or arguments. */
  function processes() {
    const pids = readdirSync("/proc").map(Number);
    return pids.filter((pid) => pid && pid !== process.pid && describe(pid).includes(`${root}/`));
  }

  function killProcesses() {
    for (const pid of processes()) {
      try {
        process.kill(pid, "SIGKILL");
      } catch (error) {
        if (error.code !== "ESRCH") throw error;
      }
    }
  }

  const { Aloft } = createRequire(import.meta.url)(join(program, "dist/sdk.cjs"));
  const json = async (...args) => JSON.parse(await cli(...args, "-o", "json"));
  return {
    root,
    home,
    project,
    readings: join(program, "readings"),
    Aloft,
    cli,
    json,
    processes,
    killProcesses,
  };
}

function describe(pid) {
  try {
    return readFileSync(`/proc/${pid}/cmdline`, "latin1") + readFileSync(`/proc/${pid}/environ`, "latin1");
  } catch {
    return ""; // It has ended, or is another user's.
  }
}
