// The made-up instance types, such as `4CPU--16GB--H100:1`, of providers that cut nodes to size. Pure.
import type { Accelerator } from "../protocol/offer.ts";
import type { AcceleratorRequest, Resources } from "../task/types.ts";

export function sliceType(cpus: number, memoryGb: number, accelerator: Accelerator | null): string {
  const devices = accelerator ? `--${accelerator.name}:${accelerator.count}` : "";
  return `${cpus}CPU--${memoryGb}GB${devices}`;
}

export interface SliceNeeds {
  cpus: NonNullable<Resources["cpus"]>;
  memory: NonNullable<Resources["memory"]>;
  accelerator: AcceleratorRequest | null;
}

/** What such a type asks for. Undefined for any other text. */
export function parseSliceType(instanceType: string): SliceNeeds | undefined {
  const match = /^(\d*\.?\d+)CPU--(\d*\.?\d+)GB(?:--(.+):(\d+))?$/.exec(instanceType);
  const [, cpus, memoryGb, name, count] = match ?? [];
  if (!(Number(cpus) > 0)) return undefined;
  return {
    cpus: { amount: Number(cpus), atLeast: false },
    memory: { amount: Number(memoryGb), atLeast: false, perCpu: false },
    accelerator: name ? { name, count: Number(count), byMemory: null } : null,
  };
}
