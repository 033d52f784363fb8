// SkyPilot's commands and flags that Aloft cannot honour yet. They are refused by name, and left out of help.
import type { Command } from "commander";
import { type AloftError, failure } from "../../protocol/failure.ts";
import { hidden } from "./options.ts";

const USE_STATUS = "`aloft status` lists clusters, and `aloft queue` their jobs.";
const NO_POOLS = "`aloft jobs launch --num-jobs N --max-parallel M` runs many jobs with no pool.";
const NO_GROUPS = "Launch each task as a job of its own.";
const ONE_WORKSPACE = "Everything is in the workspace `default`.";

/** Each command, and what to do instead. */
export const UNBUILT_COMMANDS: Record<string, string> = {
  "jobs pool": NO_POOLS,
  "gpus label": "Run `kubectl label node NAME skypilot.co/accelerator=MODEL`, with a model such as h100.",
  "status-kubernetes": USE_STATUS,
  workspace: ONE_WORKSPACE,
  local: "`aloft launch --infra local` runs on this machine with nothing to set up.",
  "debug-dump": "Use `aloft why CLUSTER` and `aloft api logs --server-logs --no-follow`.",
};

export const UNBUILT_FLAGS: Record<string, Record<string, string>> = {
  launch: {
    "--clone-disk-from <cluster>": "Launch a new cluster, and copy the files with `scp`.",
    "--clone <cluster>": "Launch a new cluster, and copy the files with `scp`.",
    "--docker": "Use `--infra local` to run on this machine.",
  },
  "jobs launch": { "-p, --pool <pool>": NO_POOLS, "--job-group <group>": NO_GROUPS },
  "jobs cancel": { "-p, --pool <pool>": NO_POOLS, "--task <task>": "Cancel the whole job." },
  "api start": {
    "--enable-basic-auth": "A deployed server always needs a token, which `aloft tokens create` issues.",
  },
  "api logs": { "-l, --log-path <path>": "Give the id of a request, or --server-logs." },
  "ssh up": { "-f, --file <file>": "Put the pools in ~/.sky/ssh_node_pools.yaml." },
};

export function unsupported(what: string, next: string): AloftError {
  return failure("unsupported", `Aloft does not support ${what} yet.`, { next });
}

export function checkWorkspace(name: string | undefined): void {
  if (name !== undefined && name !== "default") throw unsupported(`\`--workspace ${name}\``, ONE_WORKSPACE);
}

export function defineRefusals(program: Command): void {
  for (const [path, next] of Object.entries(UNBUILT_COMMANDS)) {
    const words = path.split(" ");
    commandAt(program, words.slice(0, -1))
      .command(words.slice(-1).join(), { hidden: true })
      .helpOption(false)
      .allowUnknownOption()
      .allowExcessArguments()
      .action(() => {
        throw unsupported(`\`aloft ${path}\``, next);
      });
  }
  for (const [path, refusals] of Object.entries(UNBUILT_FLAGS)) {
    const command = commandAt(program, path.split(" "));
    for (const [flags, next] of Object.entries(refusals)) {
      const option = hidden(flags);
      command.addOption(option).on(`option:${option.name()}`, () => {
        throw unsupported(`\`aloft ${path} ${option.long}\``, next);
      });
    }
  }
}

function commandAt(parent: Command, [name, ...rest]: string[]): Command {
  if (name === undefined) return parent;
  const command = parent.commands.find((candidate) => candidate.name() === name);
  if (!command) throw new Error(`The command ${name} is not defined.`);
  return commandAt(command, rest);
}
