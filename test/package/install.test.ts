// Each way of getting Aloft, from nothing to a demo that passes. These tests need npm's registry.
import { execFile } from "node:child_process";
import { cpSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { expectSuccess, startDemo } from "../support/demo.ts";
import { installation, ROOT } from "../support/installation.ts";
import { scratch } from "../support/scratch.ts";

const MANIFEST = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));

// `npm run` has put the checkout's own tools on PATH, and its folders in npm's settings.
const OF_THIS_RUN = /^(npm_(package_|lifecycle_|config_(local_|global_)?prefix)|INIT_CWD$|GIT_)/;
const OF_A_CLOUD = /^((AWS|AZURE|GOOGLE|GCLOUD|CLOUDSDK)_|ALOFT_(ENDPOINT|TOKEN|CA_FILE|DATABASE_URL)$)/;
for (const name of Object.keys(process.env)) {
  if (OF_THIS_RUN.test(name) || OF_A_CLOUD.test(name)) delete process.env[name];
}
const paths = process.env.PATH.split(":").filter((folder) => !folder.endsWith("node_modules/.bin"));
Object.assign(process.env, {
  PATH: paths.join(":"),
  npm_config_audit: "false",
  npm_config_update_notifier: "false",
  npm_config_prefer_offline: "true",
  GIT_CONFIG_GLOBAL: "/dev/null",
  AWS_EC2_METADATA_DISABLED: "true",
});

const run = async (cwd, program, ...args) => (await promisify(execFile)(program, args, { cwd })).stdout;

async function commitAll(folder) {
  await run(folder, "git", "init", "-q");
  await run(folder, "git", "add", "-A");
  await run(folder, "git", "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-qm", "All");
}

/** The files of this checkout as they are now, committed to a repository elsewhere. */
async function freshClone() {
  const folder = scratch();
  const filter = (path) => ![".git", "node_modules", "dist"].includes(relative(ROOT, path));
  cpSync(ROOT, folder, { recursive: true, filter });
  await commitAll(folder);
  return folder;
}

async function expectWorkingInstall(command, folder) {
  expect(await run("/", command, "--version")).toContain(MANIFEST.version);
  expect(existsSync(join(folder, "src"))).toBe(false);
  expectSuccess(await startDemo(["npm", "run", "demo"], { cwd: folder }).ended());
}

const AS_COMMONJS = `import sdk = require("aloft");
const aloft: sdk.Aloft = new sdk.Aloft();
// @ts-expect-error A task is not a string.
const misuse = () => aloft.jobs.launch("task.yaml");
aloft.jobs.list().then(async (tasks: sdk.ManagedTask[]) => {
  console.log(tasks.length, (await import("aloft")).Aloft === sdk.Aloft);
});
`;

/** `project` has the package in its node_modules. The compiler is strict, and checks the package's own types too. */
async function expectWorkingSdk(project) {
  cpSync(join(project, "node_modules/aloft/examples/sdk/sweep.mts"), join(project, "sweep.mts"));
  writeFileSync(join(project, "list.cts"), AS_COMMONJS);
  const compile = (...args) =>
    run(project, join(ROOT, "node_modules/.bin/tsc"), "--strict", "--module", "nodenext", ...args);
  await compile("--typeRoots", join(ROOT, "node_modules/@types"), "--types", "node", "sweep.mts");
  // The declarations need none of Node's.
  await compile("list.cts");

  const { env } = installation();
  const node = async (file) =>
    (await promisify(execFile)(process.execPath, [file], { cwd: project, env })).stdout;
  expect(await node("sweep.mjs")).toBe("The best rate is 0.01.\n");
  expect(await node("list.cjs")).toBe("3 true\n");
}

test("`npm run demo` runs in a fresh clone, whose package runs the demo and the SDK's example", async () => {
  const [clone, prefix] = [await freshClone(), scratch()];
  expectSuccess(await startDemo(["npm", "run", "demo"], { cwd: clone }).ended());
  expect(await run(clone, "git", "status", "--porcelain")).toBe("");

  rmSync(join(clone, "dist"), { recursive: true });
  await run(clone, "npm", "pack", "--pack-destination", prefix);
  rmSync(clone, { recursive: true });
  const [tarball] = readdirSync(prefix);
  await run(prefix, "npm", "install", "--global", "--prefix", prefix, `./${tarball}`);
  await expectWorkingInstall(join(prefix, "bin/aloft"), join(prefix, "lib/node_modules/aloft"));
  await expectWorkingSdk(join(prefix, "lib"));
});

const installGlobally = (clone, prefix, ...flags) =>
  run(prefix, "npm", "install", "--global", "--prefix", prefix, `git+file://${clone}`, ...flags);

test("a global install from a git URL asks for --install-links", async () => {
  // npm would fetch all the development packages before it came to the refusal.
  const { devDependencies, ...manifest } = MANIFEST;
  const clone = scratch({
    "package.json": JSON.stringify(manifest),
    "scripts/setup.mjs": readFileSync(join(ROOT, "scripts/setup.mjs")),
  });
  await commitAll(clone);
  await expect(installGlobally(clone, scratch())).rejects.toThrow("without --install-links");
});

test("a global install from a git URL, with --install-links, runs the demo", async () => {
  const [clone, prefix] = [await freshClone(), scratch()];
  await installGlobally(clone, prefix, "--install-links");
  rmSync(clone, { recursive: true });
  await expectWorkingInstall(join(prefix, "bin/aloft"), join(prefix, "lib/node_modules/aloft"));
});
