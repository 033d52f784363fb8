// The GPUs of a machine that already exists: what they are called, and whether they are what a task asks for.
import type { AcceleratorRequest } from "../task/types.ts";

export interface Gpu {
  /** As nvidia-smi numbers it. */
  index: number;
  /** As the catalog would name it, such as `A100-80GB`. */
  name: string;
  memoryGb: number | null;
}

export const NVIDIA_SMI_ARGS = ["--query-gpu=index,name,memory.total", "--format=csv,noheader,nounits"];

/** Specific names come before those that they begin with. */
export const NVIDIA_MODELS =
  /\b(GB300|GB200|GH200|B300|B200|H200|H100|H800|H20|A100|A800|A10G|A10|A16|A30|A40|L40S|L40|L4|V100|P100|P40|P4|T4G|T4|K80|M60)\b/;

export function parseNvidiaSmi(output: string): Gpu[] {
  return output.split("\n").flatMap((line) => {
    const match = /^\s*(\d+)\s*,([^,]+)(?:,\s*(\d+))?/.exec(line);
    if (!match?.[2]) return [];
    const memoryGb = match[3] ? Math.round(Number(match[3]) / 1024) : null;
    return [{ index: Number(match[1]), name: modelName(match[2], memoryGb), memoryGb }];
  });
}

export function modelName(product: string, memoryGb: number | null): string {
  const text = product.toUpperCase();
  const model = NVIDIA_MODELS.exec(text)?.[1];
  if (model === "A100" && (memoryGb ?? 0) > 60) return "A100-80GB";
  if (model === "V100" && (memoryGb ?? 0) > 24) return "V100-32GB";
  const bare = text.replace(/\b(NVIDIA|GEFORCE|TESLA|QUADRO|GENERATION)\b/g, "").trim();
  return model ?? bare.replace(/^(RTX|GTX)\s+/, "$1").replace(/\s+/g, "-");
}

/** Drivers report a little less memory than a model is sold with: 22.5 GB for a 24 GB L4. */
const REPORTED_MEMORY_SHARE = 0.92;

export function isWanted(gpu: Omit<Gpu, "index">, { name, byMemory }: AcceleratorRequest): boolean {
  const hasMemory = (gb: number) => gpu.memoryGb !== null && gpu.memoryGb >= gb * REPORTED_MEMORY_SHARE;
  if (byMemory) {
    if (byMemory.manufacturer && byMemory.manufacturer.toLowerCase() !== "nvidia") return false;
    const { amount, atLeast } = byMemory.gb;
    return hasMemory(amount) && (atLeast || (gpu.memoryGb ?? 0) <= amount);
  }
  const [wanted, actual] = [name.toUpperCase(), gpu.name.toUpperCase()];
  if (wanted === actual || actual.startsWith(`${wanted}-`)) return true;
  const sized = /^(.*)-(\d+)GB$/.exec(wanted);
  return sized?.[1] === actual && hasMemory(Number(sized[2]));
}

export function describeGpus(gpus: Gpu[]): string {
  const names = [...new Set(gpus.map((gpu) => gpu.name))];
  const counted = names.map((name) => `${name}:${gpus.filter((gpu) => gpu.name === name).length}`);
  return counted.join(", ") || "no GPUs";
}
