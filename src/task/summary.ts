// What `aloft validate -o json` prints. Its keys are public.

import { DEFAULT_DISK_GB } from "./defaults.ts";
import { redactorFor } from "./redact.ts";
import type { MemoryQuantity, Quantity, Resources, Task, TaskFile } from "./types.ts";

export function summarizeTaskFile({ kind, name, tasks }: TaskFile) {
  return { kind, name, tasks: tasks.map(summarizeTask) };
}

function summarizeTask(task: Task) {
  const redact = redactorFor(task);
  const destinations = (mounts: { destination: string; writtenAs?: string }[]) =>
    mounts.map((mount) => redact(mount.writtenAs ?? mount.destination)).sort();
  return {
    name: task.name,
    num_nodes: task.numNodes,
    ordered: task.ordered,
    resources: task.resources.map(summarizeResources),
    env_keys: Object.keys(task.envs).sort(),
    secret_keys: Object.keys(task.secrets).sort(),
    file_mounts: destinations(task.fileMounts),
    storage_mounts: destinations(task.storageMounts),
    volume_mounts: destinations(task.volumes),
    has_service: task.service !== null,
    has_pool: task.pool !== null,
  };
}

function summarizeResources(resources: Resources) {
  const { accelerator, cpus, memory, ports } = resources;
  return {
    cloud: resources.cloud,
    region: resources.region,
    zone: resources.zone,
    instance_type: resources.instanceType,
    accelerators: accelerator && { [accelerator.name]: accelerator.count },
    cpus: cpus && formatQuantity(cpus),
    memory: memory && formatQuantity(memory),
    use_spot: resources.useSpot ?? false,
    disk_size: resources.diskSizeGb ?? DEFAULT_DISK_GB,
    ports: ports.length > 0 ? ports : null,
  };
}

/** As a task spells it: `4`, `4+` or `4x`. */
export function formatQuantity(quantity: Quantity | MemoryQuantity): string {
  if ("perCpu" in quantity && quantity.perCpu) return `${quantity.amount}x`;
  return `${quantity.amount}${quantity.atLeast ? "+" : ""}`;
}
