// Flags that several commands share.
import { InvalidArgumentError, Option } from "commander";
import { WAIT_FOR } from "../../protocol/submission.ts";

export const ENTRYPOINT = "A task file, or a bash command. Put -- before a command that has flags";
export const SHELLS = ["bash", "zsh", "fish"] as const;
export type Shell = (typeof SHELLS)[number];
export const HOOK_EVENTS = ["stop", "preemption", "down"];

export const flag = (flags: string, description?: string) => new Option(flags, description);
export const hidden = (flags: string) => new Option(flags).hideHelp();

export function repeatable(flags: string, description: string): Option {
  return flag(flags, description).argParser((value, earlier: string[] = []) => [...earlier, value]);
}

export function parseInteger(text: string, min = Number.MIN_SAFE_INTEGER): number {
  const value = Number(text);
  if (!/^[-+]?\d+$/.test(text) || !Number.isSafeInteger(value)) {
    throw new InvalidArgumentError("Give a whole number.");
  }
  if (value < min) throw new InvalidArgumentError(`Give ${min} or more.`);
  return value;
}

export function integer(flags: string, description: string, min?: number): Option {
  return flag(flags, description).argParser((text) => parseInteger(text, min));
}

/** One of `values`, in any case. */
export function choice(flags: string, description: string, values: readonly string[]): Option {
  return flag(flags, description)
    .choices(values)
    .argParser((text) => {
      if (values.includes(text.toLowerCase())) return text.toLowerCase();
      throw new InvalidArgumentError(`Allowed choices are ${values.join(", ")}.`);
    });
}

export const output = () => choice("-o, --output <format>", "How to print the result", ["table", "json"]);
export const yes = () => flag("-y, --yes", "Do not ask for confirmation");
export const config = () => repeatable("--config <setting>", "A config file, or KEY=VALUE (repeatable)");
/** For commands that no setting affects, since scripts pass the same `--config` to every command. */
export const unusedConfig = () => config().hideHelp();
export const allUsers = () => flag("-u, --all-users", "Include those of all users");
/** Unlike `allUsers`, it needs no --all to take everything. */
export const everyones = (things: string) => flag("-u, --all-users", `All ${things} of all users`);
export const workspace = () => hidden("-w, --workspace <name>");
export const retryUntilUp = () => flag("-r, --retry-until-up", "Keep trying until there is capacity");
export const waitFor = () => choice("--wait-for <rule>", "What counts as activity for autostop", WAIT_FOR);
export const idleMinutesToAutostop = () =>
  integer("-i, --idle-minutes-to-autostop <minutes>", "Stop the cluster once idle this long");

export const asynchronous = () => [
  flag("--async", "Print the request's id and return"),
  hidden("--no-async"),
];
export const following = () => [hidden("--follow"), flag("--no-follow", "Print what there is and return")];
export const detaching = () => [
  flag("-d, --detach-run", "Return once the job is submitted"),
  hidden("--no-detach-run"),
];

export const graceful = () => [
  flag("--graceful", "Cancel the jobs and wait for their uploads first"),
  integer("--graceful-timeout <seconds>", "As --graceful, but wait no longer than this", 0).implies({
    graceful: true,
  }),
];

export function variableOptions(): Option[] {
  return [
    repeatable("--env <name[=value]>", "Set a variable; a bare name copies yours (repeatable)"),
    flag("--env-file <file>", "Read variables from a dotenv file"),
    repeatable("--secret <name[=value]>", "As --env, but never shown (repeatable)"),
    flag("--secret-file <file>", "Read secrets from a dotenv file"),
  ];
}

export function taskOptions(): Option[] {
  const task = [
    flag("-n, --name <name>", "The task's name"),
    flag("--workdir <folder>", "Sync this folder to ~/sky_workdir").conflicts("gitUrl"),
    flag("--git-url <url>", "Clone this repository as the workdir"),
    flag("--git-ref <ref>", "Its branch, tag or commit"),
    ...variableOptions(),
  ];
  const resources = [
    flag("--infra <infra>", "Where to run, such as local or ssh/POOL").conflicts(["cloud", "region", "zone"]),
    hidden("--cloud <cloud>"),
    hidden("--region <region>"),
    hidden("--zone <zone>"),
    integer("--num-nodes <count>", "How many nodes", 1),
    flag("--gpus <name[:count]>", "GPUs for each node, such as L4:2 or H100:0.5"),
    flag("--cpus <count>", "CPUs for each node, such as 4 or 4+"),
    flag("--memory <gb>", "Memory for each node, such as 16 or 32GB+"),
    flag("-t, --instance-type <type>", "The provider's machine type"),
    flag("--use-spot", "Use spot machines"),
    flag("--no-use-spot", "Use on-demand machines"),
    flag("--image-id <image>", "The machine or container image"),
    integer("--disk-size <gb>", "The size of the disk", 1),
    choice("--disk-tier <tier>", "Its speed", ["low", "medium", "high", "ultra", "best", "none"]),
    flag("--local-disk <disk>", "Instance storage, such as nvme:1000+"),
    choice("--network-tier <tier>", "The network's speed", ["standard", "best"]),
    repeatable("--ports <ports>", "Ports to open, such as 80,443 or 8000-8010 (repeatable)"),
  ];
  return [
    ...task.map((option) => option.helpGroup("Task (these override the file):")),
    ...resources.map((option) => option.helpGroup("Resources (`none` clears the file's value):")),
  ];
}
