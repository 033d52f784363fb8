// Absolute mount destinations without root: a command runs in a private mount namespace, where the node's copy
// of the data appears at the destination. Nothing is written outside the node's folder.

import { execFile } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname, isAbsolute, join, relative, resolve } from "node:path";
import { errorMessage } from "../base/errors.ts";
import { makeFolderIn } from "../base/folders.ts";
import { followLinks, isWithin } from "../base/paths.ts";
import { findProgram } from "../base/programs.ts";
import { failure } from "../protocol/failure.ts";
import { HOST_ROOT, type Mount, planMounts, STATE_FOLDER } from "./mount-plan.ts";

const LIBRARIES = ["/lib", "/lib32", "/lib64", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec"];
const PROGRAMS = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
/** Nothing may be mounted on or in these. */
const SYSTEM_TREES = ["/proc", "/sys", "/dev", ...PROGRAMS, ...LIBRARIES, HOST_ROOT, `/${STATE_FOLDER}`];
/** These may not be hidden whole. */
const SYSTEM_FOLDERS = ["/usr", "/usr/local", "/usr/share", "/etc", "/var", "/run", "/tmp", "/var/tmp"];
const CHECK_TIMEOUT_MS = 30_000;
const EXIT_NO_MOUNTS = 125;
const CANNOT_MOUNT = "The file mounts with absolute destinations could not be set up";

/**
 * The view is put together on an unbindable mount, which recursive binds leave out, and then moved to `/`.
 * So no path through the node's folder ever leads to the host's files, and deleting that folder is safe.
 * At the end, `env` puts back the variables that bash changes. None of them is secret.
 */
const ENTER_VIEW = `aloft_try() {
  aloft_said=$("$@" 2>&1) || { echo "${CANNOT_MOUNT}: $aloft_said" >&2; exit ${EXIT_NO_MOUNTS}; }
}
aloft_write() { printf %s "$1" >"$2"; }
aloft_mount=$1 aloft_pivot=$2 aloft_env=$3 aloft_unshare=$4 aloft_stage=$5 aloft_table=$6 aloft_uid=$7 aloft_gid=$8
shift 8
cd -P . && aloft_cwd=$PWD
aloft_try "$aloft_mount" -n -t tmpfs -o mode=700 --make-unbindable aloft "$aloft_stage"
aloft_try aloft_write "$aloft_table" "$aloft_stage/table"
aloft_try "$aloft_mount" -n --no-canonicalize --all --fstab "$aloft_stage/table"
aloft_try "$aloft_pivot" "$aloft_stage" "$aloft_stage${HOST_ROOT}"
aloft_try "$aloft_mount" -n --make-private "${HOST_ROOT}$aloft_stage"
cd "$aloft_cwd" 2>/dev/null || aloft_try cd "$aloft_cwd"

aloft_user=()
if [[ $aloft_uid != 0 && $("$aloft_unshare" --help) == *--map-user* ]]; then
  aloft_user=(--user "--map-user=$aloft_uid" "--map-group=$aloft_gid")
fi
aloft_restore=(-u PWD -u OLDPWD -u SHLVL -u _)
while IFS= read -r -d '' aloft_entry; do
  case \${aloft_entry%%=*} in PWD | OLDPWD | SHLVL | _ | PS1) aloft_restore+=("$aloft_entry") ;; esac
done </proc/self/environ
exec "$aloft_env" "\${aloft_restore[@]}" "$aloft_unshare" "\${aloft_user[@]}" -- "$@"`;

/** The real, absolute path that a destination means on this host. Refuses one that would break the node. */
export function resolveDestination(destination: string, { home }: { home: string }): string {
  const refuse = (reason: string, next = suggestHome(destination)) =>
    failure("invalid_request", `Files cannot be mounted at ${destination}: ${reason}.`, { next });
  if (!isAbsolute(destination) || destination.includes("\0")) throw refuse("it is not an absolute path");

  const path = followLinks(resolve(destination));
  const realHome = followLinks(resolve(home));
  if (isWithin(path, realHome)) {
    throw refuse("it is in the node's home folder", suggestHome(relative(realHome, path)));
  }
  if (isWithin(realHome, path)) throw refuse("that would hide the node's home folder");
  for (const spelling of [resolve(destination), path]) {
    if (SYSTEM_FOLDERS.includes(spelling) || SYSTEM_TREES.some((tree) => isWithin(spelling, tree))) {
      throw refuse("the system needs what is there");
    }
  }
  return path;
}

/** Tries a mount at `destination`, whose data need not have been synced yet. */
export async function checkMountView(viewRoot: string, destination: string): Promise<void> {
  const refuse = (reason: string, detail?: string) =>
    failure("unsupported", `Files cannot be mounted at ${destination} on this node: ${reason}.`, {
      detail,
      next: suggestHome(destination),
    });
  if (process.platform !== "linux") throw refuse("an absolute destination needs Linux's mount namespaces");

  makeFolderIn(dirname(viewRoot), join(viewRoot, STATE_FOLDER), { mode: 0o700 });
  const trial = mkdtempSync(join(viewRoot, STATE_FOLDER, "trial-"));
  try {
    makeFolderIn(trial, join(trial, destination));
    const [program = "", ...args] = wrapInMountView(trial, [destination], ["/bin/sh", "-c", ":"]);
    const problem = await new Promise<string | undefined>((done) => {
      execFile(program, args, { cwd: "/", timeout: CHECK_TIMEOUT_MS }, (error, _stdout, stderr) => {
        done(error ? stderr.trim() || `The trial ended with ${error.signal ?? error.code}.` : undefined);
      });
    });
    if (problem) throw refuse("it cannot make the private mount namespace that this needs", problem);
  } finally {
    await rm(trial, { recursive: true, force: true });
  }
}

/**
 * A command line that runs `argv` with `join(viewRoot, destination)` at each resolved destination, or says why
 * it cannot and fails. It reflects the host's folders as they are now, so make one for each start.
 */
export function wrapInMountView(viewRoot: string, destinations: string[], argv: string[]): string[] {
  if (destinations.length === 0) return argv;
  try {
    const tools = ["mount", "pivot_root", "env", "unshare"].map(findTool);
    const { stage, mounts } = planMounts(viewRoot, destinations);
    const ids = [process.geteuid?.(), process.getegid?.()];
    const asRoot = ids[0] === 0 ? [] : ["--user", "--map-root-user"];
    // As a slave, the view gets what the host mounts later, and gives nothing back.
    const namespace = [findTool("unshare"), ...asRoot, "--mount", "--propagation", "slave", "--"];
    // With these flags bash reads no start-up file and takes no function from the environment.
    const shell = [findTool("bash"), "--norc", "-p", "-c", ENTER_VIEW, "aloft"];
    const table = mounts.map((mount) => tableLine(mount, stage)).join("");
    return [...namespace, ...shell, ...tools, stage, table, ...ids.map(String), ...argv];
  } catch (error) {
    const message = `${CANNOT_MOUNT}: ${errorMessage(error)}`;
    return ["/bin/sh", "-c", `printf '%s\\n' "$1" >&2; exit ${EXIT_NO_MOUNTS}`, "aloft", message];
  }
}

function suggestHome(destination: string): string {
  const spelling = `~${resolve("/", destination)}`;
  return `Use ${spelling} as the destination instead, and in the task's commands.`;
}

/** By absolute path, because the task sets its own PATH. */
function findTool(name: string): string {
  const tool = findProgram(name, PROGRAMS);
  if (!tool) throw failure("unsupported", `The program ${name} is not installed.`);
  return tool;
}

/** One `mount` reads all the lines, where a process for each would slow every job's start. */
function tableLine({ source, target, optional }: Mount, stage: string): string {
  const octal = (character: string) => `\\${character.charCodeAt(0).toString(8).padStart(3, "0")}`;
  const paths = [source, resolve(stage + target)].map((path) => path.replace(/[ \t\r\n\\]/g, octal));
  return `${paths.join(" ")} none rbind${optional ? ",nofail" : ""} 0 0\n`;
}
