// What Slurm's commands say when they fail, as failures. Pure.
import type { Failure } from "../../protocol/failure.ts";
import { SHAPE_IN_ZONE, WHOLE_REGION, WHOLE_ZONE } from "../../protocol/scopes.ts";

export const THIS_SHAPE = SHAPE_IN_ZONE;
const WHOLE_PARTITION = WHOLE_ZONE;
export const WHOLE_CLUSTER = WHOLE_REGION;

const MAX_DETAIL_LENGTH = 400;
const CHECK_CONTROLLER = "Run `scontrol ping` on its login host, and try again.";

/** `message` follows the cluster's name. The first rule that matches wins. */
const RULES: (Failure & { pattern: RegExp })[] = [
  {
    pattern: /sbatch: command not found/,
    class: "invalid_request",
    message: "has no `sbatch` on its login host",
    next: "Check its `HostName` in ~/.slurm/config, and that a login shell there finds Slurm's commands.",
    scope: WHOLE_CLUSTER,
  },
  {
    pattern: /^workdir: /m,
    class: "system",
    message: "has a problem with the folder that Aloft keeps its clusters in",
    next: "Check that it is mounted and has room, or choose another with `slurm.cluster_configs.CLUSTER.workdir`.",
    scope: WHOLE_CLUSTER,
  },
  {
    pattern: /Protocol authentication error|Invalid authentication credential|Munge (en|de)code failed/i,
    class: "auth",
    message: "could not authenticate your account",
    next: "Run `sinfo` on its login host. If that fails too, tell its administrators.",
    scope: WHOLE_CLUSTER,
  },
  {
    pattern: /Socket timed out|\((receive|send) failure\)|Zero Bytes were transmitted/i,
    class: "unknown_outcome",
    message: "did not answer",
    next: CHECK_CONTROLLER,
    scope: WHOLE_CLUSTER,
  },
  {
    pattern:
      /Unable to contact slurm controller|Rate limit exceeded|MaxJobCount|standby mode|temporarily un/i,
    class: "transient",
    message: "is not taking requests just now",
    next: CHECK_CONTROLLER,
    scope: WHOLE_CLUSTER,
  },
  {
    pattern: /Job violates accounting\/QOS policy/i,
    class: "quota",
    message: "refused the job for a limit on your account or QOS",
    next: "Ask for less, or set `time`, `account` or `qos` in `slurm.sbatch_options`.",
    scope: THIS_SHAPE,
  },
  {
    pattern: /Invalid account|Invalid qos/i,
    class: "permission",
    message: "does not accept that account or QOS in this partition",
    next: "Set `account` or `qos` in `slurm.sbatch_options`. `sacctmgr show assoc user=$USER` lists yours.",
    scope: WHOLE_PARTITION,
  },
  {
    pattern: /not permitted to use this partition|Access\/permission denied|Access denied/i,
    class: "permission",
    message: "does not let your account do that",
    next: "Choose another partition with `--infra slurm/CLUSTER/PARTITION`, or ask its administrators.",
    scope: WHOLE_PARTITION,
  },
  {
    pattern: /Requested nodes are busy|Required node not available|Required partition not available/i,
    class: "capacity",
    message: "has no nodes for the job just now",
    scope: THIS_SHAPE,
  },
  {
    pattern: /unrecognized option|option .* (is ambiguous|requires an argument|doesn't allow an argument)/,
    class: "invalid_request",
    message: "does not understand one of the `sbatch_options`",
    next: "`man sbatch` on its login host lists the options.",
    scope: WHOLE_CLUSTER,
  },
  {
    pattern: /\binvalid\b|configuration is not available|can not be satisfied/i,
    class: "invalid_request",
    message: "refused the job as it was asked for",
    next: "Check the task's `resources` and `slurm.sbatch_options` against `scontrol show partition` there.",
    scope: THIS_SHAPE,
  },
];

export function explainRefusal(cluster: string, stderr: string): Failure {
  const rule = RULES.find(({ pattern }) => pattern.test(stderr));
  const detail = ownWords(stderr);
  if (!rule) {
    const next = "If that is a rule of the site, `slurm.sbatch_options` may be able to meet it.";
    const message = `Slurm cluster ${cluster} gave an error that Aloft does not recognize.`;
    return { class: "unrecognized", message, detail, next, scope: THIS_SHAPE };
  }
  const { pattern: _, message, ...rest } = rule;
  return { ...rest, message: `Slurm cluster ${cluster} ${message}.`, detail };
}

/** A site's own explanation comes on the lines before Slurm's. */
export function ownWords(stderr: string): string | undefined {
  const lines = stderr
    .split("\n")
    .map((line) => line.replace(/^(s\w+: error|workdir): |\p{Cc}/gu, "").trim())
    .filter((line) => line && !/^Try "|lacks support for cpu binding/.test(line));
  return lines.slice(-3).join("; ").slice(-MAX_DETAIL_LENGTH) || undefined;
}
