// Brings a checkout up to date: installs if the lock file changed, then builds. An installed package needs neither.
import { execFileSync } from "node:child_process";
import { existsSync, lstatSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const run = (program, ...args) => execFileSync(program, args, { cwd: root, stdio: ["ignore", 2, 2] });
const changedAt = (file) => statSync(join(root, file), { throwIfNoEntry: false })?.mtimeMs ?? 0;

function needsInstall() {
  // A link is another checkout's folder, which `npm ci` would empty.
  if (lstatSync(join(root, "node_modules"), { throwIfNoEntry: false })?.isSymbolicLink()) return false;
  if (!existsSync(join(root, "node_modules/esbuild"))) return true;
  // As `prepare`, this may be part of an install that is still under way.
  if (process.env.npm_lifecycle_event === "prepare") return false;
  return changedAt("node_modules/.package-lock.json") < changedAt("package-lock.json");
}

/** npm would link the command to its temporary clone, delete the clone, and report success. */
function isDoomedGitInstall() {
  const { npm_config_global: isGlobal, npm_config_install_links: copies } = process.env;
  return isGlobal === "true" && copies !== "true" && /_cacache\/tmp\/git-clone/.test(root);
}

if (isDoomedGitInstall()) {
  console.error("npm cannot install globally from git without --install-links. Run it again with that flag.");
  process.exit(1);
}

if (existsSync(join(root, "src"))) {
  if (needsInstall()) {
    // No dependency needs its install script; skipping them also avoids compiling ssh2's optional add-on.
    // The last two flags undo what an outer `npm install --global` or `npm pack --dry-run` passes down.
    run("npm", "ci", "--ignore-scripts", "--include=dev", "--no-global", "--no-dry-run");
  }
  run(process.execPath, "scripts/build.mjs");
  // npm prepares whatever it packs, a clone of a git URL included.
  if (process.env.npm_lifecycle_event === "prepare") run(process.execPath, "scripts/build-types.mjs");
}
