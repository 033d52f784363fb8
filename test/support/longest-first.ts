import { BaseSequencer } from "vitest/node";

/** Files that take over a minute, longest first. `.ci/run` ends by listing them. */
const SLOW = [
  "sim/seeds",
  "sim/deadlines",
  "cli/jobs-recovery",
  "cli/jobs-commands",
  "cli/ranks-ssh",
  "cli/balancer-traffic",
  "cli/autostop",
  "cli/serve",
  "beds/buckets",
  "beds/python-tools",
  "beds/docker",
  "beds/aws-cli",
  "beds/azure",
  "beds/ssh-provider",
  "beds/slurm-provider",
  "beds/aws-failures",
  "beds/ssh-faults",
  "beds/slurm-jobs",
  "beds/slurm-endings",
  "beds/gcp-clusters",
  "beds/postgres-replicas",
  "beds/mounts",
  "beds/ssh-jobs",
  "cli/lifecycle",
];

function rank({ moduleId }) {
  const index = SLOW.findIndex((name) => moduleId.endsWith(`/test/${name}.test.ts`));
  return index < 0 ? SLOW.length : index;
}

/** A long file that starts late leaves the other workers idle, and a fresh clone has no times to go by. */
export class LongestFirst extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).sort((one, other) => rank(one) - rank(other));
  }
}
