// How nodes' labels name their GPUs and TPUs, and which of those a request means. Pure.
import { isTpu, KNOWN_MODELS, manufacturerOf, memoryGbOf } from "../../catalog/accelerators.ts";
import type { Accelerator } from "../../protocol/offer.ts";
import type { AcceleratorRequest } from "../../task/types.ts";
import { NVIDIA_MODELS } from "../host-gpus.ts";
import { matchingModels } from "../pricing/models.ts";
import { amountOf, type KubeNode } from "./api/objects.ts";

const TPU_LABEL = "cloud.google.com/gke-tpu-accelerator";
const TOPOLOGY_LABEL = "cloud.google.com/gke-tpu-topology";
const TPU_RESOURCE = "google.com/tpu";
export const NVIDIA_RESOURCE = "nvidia.com/gpu";
const AMD_RESOURCE = "amd.com/gpu";
export const OWN_LABEL = "skypilot.co/accelerator";

/** Labels that a node must all have. */
export type Selector = Record<string, string>;

export interface NodeAccelerator extends Accelerator {
  resource: string;
  selector: Selector;
}

interface Scheme {
  key: string;
  /** The autoscaler whose new nodes get this label. */
  autoscaler?: string;
  modelOf(value: string): string;
  /** For nodes that cannot be seen, or do not exist yet. */
  valuesOf(model: string): string[];
}

const GKE_VALUES: Record<string, string> = {
  L4: "nvidia-l4",
  "A100-80GB": "nvidia-a100-80gb",
  H100: "nvidia-h100-80gb",
  "H100-MEGA": "nvidia-h100-mega-80gb",
  H200: "nvidia-h200-141gb",
  B200: "nvidia-b200",
  GB200: "nvidia-gb200",
  RTXPRO6000: "nvidia-rtx-pro-6000",
};

const PRODUCTS: Record<string, string[]> = {
  T4: ["Tesla-T4"],
  V100: ["Tesla-V100-SXM2-16GB", "Tesla-V100-PCIE-16GB"],
  "V100-32GB": ["Tesla-V100-SXM2-32GB", "Tesla-V100-PCIE-32GB"],
  A100: ["NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-PCIE-40GB"],
  "A100-80GB": ["NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-80GB-PCIe"],
  H100: ["NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe", "NVIDIA-H100-NVL"],
};

function modelOfProduct(product: string): string {
  const text = product.toUpperCase();
  const model = NVIDIA_MODELS.exec(text)?.[1];
  if (!model) return text.replace(/(NVIDIA|GEFORCE)-/g, "").replace("RTX-", "RTX");
  // A slice of a card is not that card.
  const slice = /-MIG-.*/.exec(text)?.[0];
  if (slice) return `MIG-${model}${slice.slice(4)}`;
  const size = { A100: "-80GB", H100: "-80GB", V100: "-32GB" }[model];
  return size && text.includes(size) ? model + size : model;
}

const lowerCase = { modelOf: (value: string) => value, valuesOf: (model: string) => [model.toLowerCase()] };

/** A node is read by the first of these that it has. */
const SCHEMES: Scheme[] = [
  { key: OWN_LABEL, ...lowerCase },
  {
    key: "cloud.google.com/gke-accelerator",
    autoscaler: "gke",
    modelOf: (value) =>
      Object.keys(GKE_VALUES).find((model) => GKE_VALUES[model] === value) ??
      value.replace(/^nvidia-(tesla-)?/, ""),
    valuesOf: (model) => [GKE_VALUES[model] ?? `nvidia-tesla-${model.toLowerCase()}`],
  },
  { key: "karpenter.k8s.aws/instance-gpu-name", autoscaler: "karpenter", ...lowerCase },
  {
    key: "nvidia.com/gpu.product",
    modelOf: modelOfProduct,
    valuesOf: (model) => PRODUCTS[model] ?? [`NVIDIA-${model}`],
  },
  {
    key: "gpu.nvidia.com/class",
    autoscaler: "coreweave",
    modelOf: (value) =>
      value === "H100_NVLINK_80GB" ? "H100" : value.replace(/_(NVLINK|PCIE)/, "").replace("_", "-"),
    valuesOf: (model) => (model === "H100" ? ["H100_NVLINK_80GB", model] : [model]),
  },
  {
    key: "nebius.com/gpu-name",
    autoscaler: "nebius",
    modelOf: (value) => value,
    valuesOf: (model) => [model],
  },
];

/** As the catalog spells it. */
export function canonicalModel(name: string): string {
  if (isTpu(name)) return name;
  return KNOWN_MODELS.find((known) => known.toLowerCase() === name.toLowerCase()) ?? name.toUpperCase();
}

function gpuResources(): string[] {
  const custom = process.env.CUSTOM_GPU_RESOURCE_KEY;
  return custom ? [custom] : [NVIDIA_RESOURCE, AMD_RESOURCE];
}

export function resourceOf(model: string): string {
  if (isTpu(model)) return TPU_RESOURCE;
  const isAmd = manufacturerOf(model) === "amd" || /^MI\d/.test(model);
  return process.env.CUSTOM_GPU_RESOURCE_KEY || (isAmd ? AMD_RESOURCE : NVIDIA_RESOURCE);
}

/** `unlabelled` is a node with GPUs of a model that no label gives. */
export function acceleratorOf({
  metadata: { labels },
  status,
}: KubeNode): NodeAccelerator | "unlabelled" | null {
  const countOf = (resource: string) => amountOf(status.allocatable[resource]);
  const [tpu, topology] = [labels[TPU_LABEL], labels[TOPOLOGY_LABEL]];
  if (tpu && topology) {
    const selector = { [TPU_LABEL]: tpu, [TOPOLOGY_LABEL]: topology };
    return { name: tpu, count: countOf(TPU_RESOURCE), resource: TPU_RESOURCE, selector };
  }
  const resource = gpuResources().find((name) => countOf(name) > 0);
  if (!resource) return null;
  const scheme = SCHEMES.find(({ key }) => labels[key]);
  const value = scheme && labels[scheme.key];
  if (!scheme || !value) return "unlabelled";
  const name = canonicalModel(scheme.modelOf(value));
  return { name, count: countOf(resource), resource, selector: { [scheme.key]: value } };
}

/** A pod takes all of a node's chips, and a slice that spans nodes needs more set-up than Aloft does. */
export function isWholeTpu({ selector }: NodeAccelerator, count: number): boolean {
  const sides = (selector[TOPOLOGY_LABEL] ?? "").split("x").map(Number);
  return sides.reduce((chips, side) => chips * side, 1) === count;
}

export function deviceMemoryOf(model: string): number | null {
  const stated = /(\d+)GB$/.exec(model)?.[1];
  return memoryGbOf(model) ?? (stated ? Number(stated) : null);
}

/** `H100` and `H100-80GB` mean each other, but `A100-80GB` never gets a card with less memory. */
export function isMeant(wanted: AcceleratorRequest, model: string): boolean {
  if (wanted.byMemory) {
    const maker = wanted.byMemory.manufacturer;
    const madeBy = manufacturerOf(model) ?? manufacturerOf(model.replace(/-\d+GB$/, ""));
    const bySize = { ...wanted, byMemory: { ...wanted.byMemory, manufacturer: null } };
    return (!maker || maker === madeBy) && matchingModels(bySize, [model], deviceMemoryOf).length > 0;
  }
  const [typed, actual] = [canonicalModel(wanted.name), model].map((name) => `${name.toUpperCase()}-`);
  if (!typed || !actual || !(typed.startsWith(actual) || actual.startsWith(typed))) return false;
  return (deviceMemoryOf(model) ?? Infinity) >= (deviceMemoryOf(canonicalModel(wanted.name)) ?? 0);
}

const TPU_FAMILIES: Record<string, { name: string; coresPerChip: number }> = {
  v4: { name: "tpu-v4-podslice", coresPerChip: 2 },
  v5p: { name: "tpu-v5p-slice", coresPerChip: 2 },
  v5litepod: { name: "tpu-v5-lite-podslice", coresPerChip: 1 },
  v6e: { name: "tpu-v6e-slice", coresPerChip: 1 },
};

/** With whole devices, and a TPU under GKE's name: `tpu-v6e-8` is `tpu-v6e-slice:8`. */
export function asOnKubernetes(wanted: AcceleratorRequest): AcceleratorRequest {
  const [, version = "", cores] = /^tpu-(\w+)-(\d+)$/.exec(wanted.name) ?? [];
  const family = TPU_FAMILIES[version];
  if (!family) return { ...wanted, count: Math.ceil(wanted.count) };
  return { name: family.name, count: Math.ceil(Number(cores) / family.coresPerChip), byMemory: null };
}

/** The labels that such a node would have. Empty for a TPU that no single node holds. */
export function expectedSelectors({ name, count }: Accelerator, autoscaler: string | undefined): Selector[] {
  if (isTpu(name)) {
    const topologies: Record<number, string> = /v4|v5p/.test(name)
      ? { 4: "2x2x1" }
      : { 1: "1x1", 4: "2x2", 8: "2x4" };
    const topology = topologies[count];
    return topology ? [{ [TPU_LABEL]: name, [TOPOLOGY_LABEL]: topology }] : [];
  }
  const own = SCHEMES.filter((scheme) => autoscaler && scheme.autoscaler === autoscaler);
  const model = name === "H100-80GB" ? "H100" : name;
  return (own.length > 0 ? own : SCHEMES).flatMap(({ key, valuesOf }) =>
    valuesOf(model).map((value) => ({ [key]: value })),
  );
}
