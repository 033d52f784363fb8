import { execFile } from "node:child_process";
import { availableParallelism, totalmem } from "node:os";
import { promisify } from "node:util";
import { memoryGbOf } from "../../catalog/accelerators.ts";
import type { Config } from "../../config/load.ts";
import { type Gpu, NVIDIA_SMI_ARGS, parseNvidiaSmi } from "../host-gpus.ts";
import type { Hardware } from "../shared-host.ts";

const NVIDIA_SMI_TIMEOUT_MS = 20_000;

/** What this machine has, unless `local` in the config says otherwise. */
export async function localHardware({ local }: Config): Promise<Hardware> {
  return {
    cpus: local?.cpus ?? availableParallelism(),
    memoryGb: local?.memory ?? Math.ceil(totalmem() / 2 ** 30),
    gpus: local?.accelerators ? declaredGpus(local.accelerators) : await detectedGpus(),
  };
}

function declaredGpus(counts: Record<string, number>): Gpu[] {
  const names = Object.entries(counts).flatMap(([name, count]) => Array<string>(count).fill(name));
  return names.map((name, index) => ({ index, name, memoryGb: memoryGbOf(name) }));
}

async function detectedGpus(): Promise<Gpu[]> {
  try {
    const { stdout } = await promisify(execFile)("nvidia-smi", NVIDIA_SMI_ARGS, {
      timeout: NVIDIA_SMI_TIMEOUT_MS,
    });
    return parseNvidiaSmi(stdout);
  } catch {
    return []; // No driver, so no GPU that a job could use.
  }
}
