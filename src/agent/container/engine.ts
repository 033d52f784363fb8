// Finds the machine's Docker. On a machine that Aloft made, it installs what is missing.
import { setTimeout } from "node:timers/promises";
import { findProgram } from "../../base/programs.ts";
import { run } from "./docker.ts";
import { machineFault } from "./order.ts";

const INSTALL_TIMEOUT_MS = 20 * 60_000;
const ENGINE_START_MS = 60_000;
const NVIDIA_REPOSITORY = "https://nvidia.github.io/libnvidia-container";

const APT = `set -e
export DEBIAN_FRONTEND=noninteractive
command -v apt-get >/dev/null || { echo "the machine has no apt-get" >&2; exit 1; }
# A new machine's own first update may hold the lists.
refresh() { for try in 1 2 3 4 5 6; do apt-get update -qq && return; sleep 5; done; }
add() { apt-get install -y -qq -o DPkg::Lock::Timeout=600 "$@"; }
refresh`;

const INSTALL_DOCKER = `${APT}
add docker.io`;

/** Docker looks for the toolkit only as it starts. */
const INSTALL_TOOLKIT = `${APT}
if ! add nvidia-container-toolkit; then
  key=/usr/share/keyrings/aloft-nvidia-container.asc
  curl -fsSL ${NVIDIA_REPOSITORY}/gpgkey -o $key
  echo "deb [signed-by=$key] ${NVIDIA_REPOSITORY}/stable/deb/$(dpkg --print-architecture) /" \\
    >/etc/apt/sources.list.d/aloft-nvidia-container.list
  refresh
  add nvidia-container-toolkit
fi
systemctl restart docker`;

export interface Preparation {
  signal: AbortSignal;
  progress(message: string): void;
}

export async function equipMachine(needsNvidia: boolean, preparation: Preparation): Promise<void> {
  if (!findProgram("docker")) await install("Docker", INSTALL_DOCKER, preparation);
  const hasToolkit = findProgram("nvidia-container-runtime-hook") ?? findProgram("nvidia-ctk");
  if (needsNvidia && !hasToolkit) await install("NVIDIA's container toolkit", INSTALL_TOOLKIT, preparation);
  await awaitEngine(preparation);
}

/** A new machine lets Aloft in before its services are up. If the wait is in vain, `findEngine` says why. */
async function awaitEngine({ signal }: Preparation): Promise<void> {
  for (const startedAt = performance.now(); performance.now() - startedAt < ENGINE_START_MS; ) {
    const { isOk, said } = await run(["docker", "version"], { signal });
    if (isOk || /permission denied/i.test(said)) return;
    await setTimeout(500, undefined, { signal });
  }
}

async function install(what: string, script: string, { signal, progress }: Preparation): Promise<void> {
  progress(`Installing ${what}`);
  const { isOk, said } = await run(["sudo", "-n", "sh", "-c", script], {
    signal,
    timeoutMs: INSTALL_TIMEOUT_MS,
  });
  if (isOk) return;
  throw machineFault("unsupported", `The machine lacks ${what}, and it could not be installed.`, {
    detail: said,
    next: "Name a machine image that has it, as in `image_id: {REGION: MACHINE_IMAGE, docker: IMAGE}`.",
  });
}

/** The command that reaches the engine, whatever the environment of whoever runs it later. */
export async function findEngine(maySudo: boolean): Promise<string[]> {
  const program = findProgram("docker");
  if (!program) {
    throw machineFault("unsupported", "Docker is not installed, and a `docker:` image needs it.", {
      next: "Install Docker there, or leave `image_id` out.",
    });
  }
  const context = await run([program, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]);
  const address = context.isOk ? context.stdout : process.env.DOCKER_HOST;
  if (address && !address.startsWith("unix://")) {
    throw machineFault("unsupported", "Docker is set to use an engine that is not on a local socket.", {
      next: "A node's container must be on its own machine. Unset DOCKER_HOST, or run `docker context use default`.",
    });
  }
  const docker = address ? [program, "--host", address] : [program];
  const answer = await run([...docker, "version"]);
  if (answer.isOk) return docker;
  if (!/permission denied/i.test(answer.said)) throw engineIsDown(answer.said);
  if (maySudo && (await run(["sudo", "-n", ...docker, "version"])).isOk) return ["sudo", "-n", ...docker];
  throw machineFault("permission", "The account may not use Docker's socket.", {
    detail: answer.said,
    next: "Add it to the `docker` group there, with `sudo usermod -aG docker USER`. On `local`, then log in again and run `aloft api stop`.",
  });
}

function engineIsDown(detail: string) {
  return machineFault("system", "Docker's engine does not answer.", {
    detail,
    next: "Start it there, as with `sudo systemctl start docker`.",
  });
}
