// The settings that a task may carry in `config`. The settings files extend these same definitions.
import * as z from "zod";
import { DURATION_PATTERN } from "../../base/times.ts";
import {
  anyMap,
  anything,
  boolean,
  hinted,
  integer,
  number,
  oneOrMany,
  section,
  tagged,
  text,
  word,
} from "../document/forms.ts";

/** It can give a node the user's own credentials. */
export const remoteIdentity = tagged("needs_trust", anything);

export const dockerSettings = { run_options: tagged("needs_trust", oneOrMany(text)) };
export const gpuSettings = { disable_ecc: boolean };

export const podSettings = {
  pod_config: tagged("needs_trust", anyMap),
  custom_metadata: anyMap,
  provision_timeout: number,
};

const admissionTimeout = hinted(
  z.union([z.number(), z.string().regex(new RegExp(`^-?${DURATION_PATTERN}$`))]),
  {
    expected: "a number of seconds or a time such as 30m, where a negative one means for ever",
    input: (node) => (node.kind === "scalar" ? node.value : undefined),
  },
);

export const kubernetesSettings = {
  ...podSettings,
  dws: section({ enabled: boolean, max_run_duration: anything }),
  kueue: section({ local_queue_name: word, admission_timeout: admissionTimeout }),
  quota: section({ queue: word }),
  remote_identity: remoteIdentity,
  enable_docker: anything,
  set_pod_resource_limits: anything,
};

export const gcpSettings = {
  vpc_name: word,
  subnet_names: oneOrMany(word),
  managed_instance_group: section({ provision_timeout: integer() }).extend({ run_duration: integer() }),
  enable_gvnic: boolean,
  enable_gpu_direct: boolean,
  placement_policy: word,
};

export const azureSettings = { remote_identity: remoteIdentity, vpc_name: word };
export const vastSettings = {
  datacenter_only: boolean,
  create_instance_kwargs: tagged("needs_trust", anyMap),
};
export const slurmSettings = {
  sbatch_options: tagged("needs_trust", anyMap),
  cpu_partition: word,
  quota: anyMap,
};

export const taskSettings = section({
  docker: section(dockerSettings),
  nvidia_gpus: section(gpuSettings),
  kubernetes: section(kubernetesSettings),
  ssh: section(podSettings),
  gcp: section(gcpSettings),
  azure: section(azureSettings),
  vast: section(vastSettings),
  slurm: section(slurmSettings),
  active_workspace: word,
});
