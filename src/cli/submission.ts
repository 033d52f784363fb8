// Turns the entrypoint and the flags into what is sent to the server, which does the checking.
import { existsSync, statSync } from "node:fs";
import { expandHome } from "../base/files.ts";
import { gitLogin } from "../client/git-login.ts";
import { collectConfig } from "../config/collect.ts";
import type { ExecBody } from "../protocol/api.ts";
import { AloftError } from "../protocol/failure.ts";
import type { SourceText, TaskOverrides, TaskSubmission, WaitFor } from "../protocol/submission.ts";
import { readSourceFile } from "../task/text.ts";
import { redactedCommand } from "./arguments.ts";
import { unsupported } from "./definitions/unbuilt.ts";
import { usageError } from "./exit-codes.ts";
import type { Ui } from "./output/ui.ts";
import { confirm } from "./prompt.ts";
import { readVariables, type VariableFlags } from "./variables.ts";

export interface TaskFlags extends VariableFlags {
  name?: string;
  workdir?: string;
  gitUrl?: string;
  gitRef?: string;
  infra?: string;
  cloud?: string;
  region?: string;
  zone?: string;
  numNodes?: number;
  gpus?: string;
  cpus?: string;
  memory?: string;
  instanceType?: string;
  useSpot?: boolean;
  imageId?: string;
  diskSize?: number;
  diskTier?: string;
  localDisk?: string;
  networkTier?: string;
  ports?: string[];
  priority?: string;
  idleMinutesToAutostop?: number;
  down?: boolean;
  waitFor?: WaitFor;
  jobRecovery?: string;
  maxWait?: string;
  maxDuration?: string;
  maxCost?: string;
  keepOnFailure?: string;
  deadline?: string;
  duration?: string;
  checkpointInterval?: string;
  changeover?: string;
  config?: string[];
}

export async function taskBody(
  ui: Ui,
  words: string[],
  flags: TaskFlags,
): Promise<Omit<ExecBody, "request_id">> {
  const cwd = process.cwd();
  const overrides = { ...overridesOf(flags), ...(await readVariables(flags)) };
  if ([flags.cloud, flags.region, flags.zone].some((part) => part !== undefined)) {
    ui.warn(["--cloud, --region and --zone are deprecated. Use --infra CLOUD/REGION/ZONE."]);
  }
  const config = collectConfig(flags.config ?? [], process.env, cwd);
  const task = { ...(await readEntrypoint(ui, words, cwd)), overrides, cwd };
  const command = redactedCommand(process.argv.slice(2), Object.values(overrides.secrets ?? {}));
  return { task, config, command, git: gitLogin(process.env) };
}

function overridesOf(flags: TaskFlags): TaskOverrides {
  if (flags.workdir !== undefined && !isFolder(expandHome(flags.workdir))) {
    throw usageError(`--workdir names ${flags.workdir}, which is not a folder.`, "Check the path.");
  }
  return {
    name: flags.name,
    workdir: flags.workdir,
    git_url: flags.gitUrl,
    git_ref: flags.gitRef,
    num_nodes: flags.numNodes,
    infra: flags.infra,
    cloud: flags.cloud,
    region: flags.region,
    zone: flags.zone,
    gpus: flags.gpus,
    instance_type: flags.instanceType,
    cpus: flags.cpus,
    memory: flags.memory,
    disk_size: flags.diskSize,
    disk_tier: flags.diskTier,
    network_tier: flags.networkTier,
    local_disk: flags.localDisk,
    use_spot: flags.useSpot,
    image_id: flags.imageId,
    ports: flags.ports,
    priority: flags.priority,
    idle_minutes_to_autostop: flags.idleMinutesToAutostop,
    down: flags.down,
    wait_for: flags.waitFor,
    job_recovery: {
      strategy: flags.jobRecovery,
      max_wait: flags.maxWait,
      max_duration: flags.maxDuration,
      max_cost: flags.maxCost,
      keep_on_failure: flags.keepOnFailure,
      deadline: flags.deadline,
      duration: flags.duration,
      checkpoint_interval: flags.checkpointInterval,
      changeover: flags.changeover,
    },
  };
}

function isFolder(path: string): boolean {
  return existsSync(path) && statSync(path).isDirectory();
}

/** The words name a task file if they can be read as one, and are a bash command otherwise. */
async function readEntrypoint(ui: Ui, words: string[], cwd: string): Promise<Partial<TaskSubmission>> {
  const command = words.join(" ");
  if (command === "") return {};
  if (command.startsWith("recipes:")) throw unsupported("`recipes:`", "Give the path of a task file.");
  const isMeantAsFile = /^\S*(yaml|\.yml)$/.test(command);
  if (!isMeantAsFile && !existsSync(command)) return { command };

  try {
    const source = readSourceFile(command);
    if (await isTaskFile(source, isMeantAsFile, cwd)) return { source };
    if (isMeantAsFile) ui.warn([`${command} is not a task file.`]);
  } catch (error) {
    if (!(error instanceof AloftError)) throw error;
    if (!isMeantAsFile) return { command };
    if (error.failure.class !== "not_found" && error.failure.code !== "invalid_task") throw error;
    ui.showFailure({ ...error.failure, next: undefined });
  }
  if (isMeantAsFile) {
    const next = "Give the path of a valid task file.";
    await confirm(ui, `Run ${command} as a shell command instead?`, { byDefault: false, next });
  }
  return { command };
}

/** Throws what is wrong with a file that was meant as a task, but cannot be parsed. */
async function isTaskFile(source: SourceText, isMeantAsFile: boolean, cwd: string): Promise<boolean> {
  const { looksLikeTaskFile, withSchemas } = await import("./task-format.ts");
  if (looksLikeTaskFile(source)) return true;
  if (isMeantAsFile) (await withSchemas()).loadTaskFile({ source, cwd });
  return false;
}
