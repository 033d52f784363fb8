// The pods that a context could give a request, or why it could give none. Pure.

import { plural } from "../../base/words.ts";
import { isTpu } from "../../catalog/accelerators.ts";
import type { Failure } from "../../protocol/failure.ts";
import type { Accelerator, Offer } from "../../protocol/offer.ts";
import type { AcceleratorRequest, Resources } from "../../task/types.ts";
import type { OfferSearch } from "../provider.ts";
import { parseSliceType, sliceType } from "../slice-types.ts";
import { asOnKubernetes, canonicalModel, expectedSelectors, isMeant, OWN_LABEL } from "./accelerators.ts";
import { describeAccelerators, type Host, type Usage } from "./hardware.ts";
import { allowedHosts, holds, unmetSelector, untoleratedTaint } from "./placement.ts";
import type { Settings } from "./settings.ts";

const DEFAULT_IMAGE = "docker.io/library/python:3.12-bookworm";
/** What is left of a node once the cluster's own pods have theirs. */
const USABLE_SHARE = 0.75;

export interface Site {
  context: string;
  settings: Settings;
  /** Null if they may not be listed. */
  hosts: Host[] | null;
  /** Given when a full cluster is to be passed over. */
  usage?: Usage | undefined;
}

interface Size {
  cpus: number;
  memoryGb: number;
}

type Wish = Pick<Resources, "cpus" | "memory" | "accelerator">;

/** Undefined if the task's image is for machines, or for other regions. */
export function imageFor(request: Resources | undefined, context: string): string | undefined {
  const { id, byRegion, docker } = request?.image ?? {};
  if (docker) return docker;
  if (byRegion) return byRegion[context]?.replace(/^docker:/, "");
  return id ? undefined : DEFAULT_IMAGE;
}

export function contextOffers(site: Site, request: Resources, nodes: number): OfferSearch {
  const refuse = (reason: string, next?: string): OfferSearch => ({
    offers: [],
    rejections: [{ class: "infeasible", message: `Kubernetes context ${site.context} ${reason}.`, next }],
  });
  if (request.zone) return refuse("has no zones");
  if (request.useSpot) return refuse("has no spot machines, and `use_spot` is set");
  if (!imageFor(request, site.context))
    return refuse(
      "has no image in `image_id`",
      "Name a container image, as in `image_id: docker:ubuntu:24.04`.",
    );
  const wish = wishOf(request);
  if (!wish)
    return refuse(`has no instance type ${request.instanceType}`, "Its types read like 4CPU--16GB--L4:1.");

  const results = acceleratorsFor(site, wish.accelerator).map((accelerator) =>
    offerFor(site, wish, accelerator, nodes),
  );
  if (results.length === 0 && wish.accelerator) {
    const { reason, next } = whyNoAccelerator(site, wish.accelerator);
    return refuse(reason, next);
  }
  return {
    offers: results.flatMap((result) => ("class" in result ? [] : [result])),
    rejections: results.flatMap((result) => ("class" in result ? [result] : [])),
  };
}

function wishOf({ instanceType, cpus, memory, accelerator }: Resources): Wish | undefined {
  if (!instanceType) return { cpus, memory, accelerator: accelerator && asOnKubernetes(accelerator) };
  const needs = parseSliceType(instanceType);
  if (!needs?.memory.amount) return undefined;
  const named = needs.accelerator ?? accelerator;
  return { ...needs, accelerator: named && asOnKubernetes(named) };
}

/** The model that was named comes before its variants. */
function acceleratorsFor(
  { hosts, settings }: Site,
  wanted: AcceleratorRequest | null,
): (Accelerator | null)[] {
  if (!wanted) return [null];
  const { count } = wanted;
  const named = canonicalModel(wanted.name);
  const allowed = allowedHosts(hosts ?? [], settings);
  const seen = [...new Set(allowed.flatMap((host) => host.accelerator?.name ?? []))]
    .filter((name) => isMeant(wanted, name) && allowed.some((host) => holds(host, { name, count })))
    .sort((a, b) => Number(b === named) - Number(a === named));
  if (seen.length > 0) return seen.map((name) => ({ name, count }));
  const mayExist = (hosts === null || settings.autoscaler) && !wanted.byMemory;
  return mayExist && expectedSelectors({ name: named, count }, settings.autoscaler).length > 0
    ? [{ name: named, count }]
    : [];
}

function whyNoAccelerator({ hosts, settings }: Site, { name, count }: AcceleratorRequest) {
  const allowed = allowedHosts(hosts ?? [], settings);
  const largest = new Map<string, number>();
  for (const { accelerator: has } of allowed) {
    if (has) largest.set(has.name, Math.max(has.count, largest.get(has.name) ?? 0));
  }
  const has = [...largest].map((entry) => entry.join(":")).join(", ") || "no GPUs";
  const unlabelled = allowed.find((host) => host.hasUnlabelledGpus)?.name;
  const reason = `has no node with ${name}:${count}${hosts ? ` (its largest have ${has})` : " that Aloft can find"}`;
  if (isTpu(name))
    return {
      reason,
      next: "Ask for all the chips of a single-host slice. Slices of several hosts are not supported yet.",
    };
  if (!hosts) return { reason, next: "Without the right to list nodes, name the model, as in `H100:1`." };
  if (unlabelled)
    return {
      reason,
      next: `No label says which GPUs ${unlabelled} has: \`kubectl label node ${unlabelled} ${OWN_LABEL}=MODEL\`.`,
    };
  return { reason, next: "If the cluster adds nodes on demand, set `kubernetes.autoscaler`." };
}

function offerFor(site: Site, wish: Wish, accelerator: Accelerator | null, nodes: number): Offer | Failure {
  const { context, settings, hosts, usage } = site;
  if (hosts === null || settings.autoscaler) return offerOf(site, sizeOf(wish, accelerator, []), accelerator);
  const refuse = (reason: string, next?: string, kind: Failure["class"] = "infeasible"): Failure => ({
    class: kind,
    message: `Kubernetes context ${context} ${reason}.`,
    next,
  });

  const able = allowedHosts(hosts, settings).filter((host) => !accelerator || holds(host, accelerator));
  const selected = able.filter((host) => !unmetSelector(host, settings));
  const usable = selected.filter((host) => !untoleratedTaint(host, settings, accelerator !== null));
  if (!able[0])
    return refuse(hosts.length > 0 ? "has no node in `kubernetes.allowed_nodes`" : "has no nodes");
  if (!selected[0]) {
    const reason = `has no suitable node with the label ${unmetSelector(able[0], settings)}`;
    return refuse(reason, "Correct `nodeSelector` in `kubernetes.pod_config`.");
  }
  if (!usable[0]) {
    const taint = untoleratedTaint(selected[0], settings, accelerator !== null);
    return refuse(
      `has no suitable node without the taint ${taint?.key}`,
      "Add a toleration to `kubernetes.pod_config`.",
    );
  }

  const size = sizeOf(wish, accelerator, usable);
  const podsOn = (host: Host, devices = host.accelerator?.count ?? 0) =>
    Math.floor(
      Math.min(
        host.cpus / size.cpus,
        host.memoryGb / size.memoryGb,
        accelerator ? devices / accelerator.count : Infinity,
      ),
    );
  const room = (count: (host: Host) => number) => usable.reduce((sum, host) => sum + count(host), 0);
  const need = `${plural(nodes, "pod")} of ${size.cpus} CPUs${accelerator ? `, ${accelerator.name}:${accelerator.count}` : ""} and ${size.memoryGb} GB`;
  if (room(podsOn) < nodes) {
    const [{ cpus, memoryGb } = usable[0]] = usable.toSorted((a, b) => b.cpus - a.cpus);
    const has = `${plural(usable.length, "suitable node")}, with up to ${cpus} CPUs and ${memoryGb} GB`;
    const next = "Ask for less. If the cluster adds nodes on demand, set `kubernetes.autoscaler`.";
    return refuse(`can never hold ${need}: it has ${has}`, next);
  }
  if (usage && room((host) => podsOn(host, usage.freeOn(host))) < nodes) {
    const free = `${describeAccelerators(usable, usage.freeOn)} free of ${describeAccelerators(usable)}`;
    return refuse(
      `has ${free}, and the task needs ${need}`,
      "Set `kubernetes.provision_timeout` to wait there for room.",
      "capacity",
    );
  }
  return offerOf(site, size, accelerator);
}

/** SkyPilot's defaults, cut down where they alone would keep the pod off every node. */
function sizeOf({ cpus, memory }: Wish, accelerator: Accelerator | null, hosts: Host[]): Size {
  const fitted = (usual: number, capacityOf: (host: Host) => number) => {
    const shares = hosts.map(
      (host) => capacityOf(host) * (accelerator ? accelerator.count / (host.accelerator?.count ?? 1) : 1),
    );
    const most = Math.max(0, ...shares);
    return shares.length === 0 || most > usual
      ? usual
      : Math.max(0.1, Math.floor(most * USABLE_SHARE * 10) / 10);
  };
  const cores = cpus?.amount ?? fitted(accelerator ? 4 * accelerator.count : 2, (host) => host.cpus);
  const asked = memory && memory.amount * (memory.perCpu ? cores : 1);
  const memoryGb = asked || fitted(Math.max(1, cores * (accelerator ? 4 : 1)), (host) => host.memoryGb);
  return { cpus: cores, memoryGb: Math.ceil(memoryGb * 1000 - 1e-6) / 1000 };
}

function offerOf(
  { context, settings: { pricing } }: Site,
  { cpus, memoryGb }: Size,
  accelerator: Accelerator | null,
): Offer {
  const rates = Object.entries(pricing?.accelerators ?? {});
  const rateOf = (model: string) =>
    rates.find(([name]) => canonicalModel(name) === model) ??
    rates.find(([name]) => model.startsWith(`${canonicalModel(name)}-`));
  const hourlyCost = accelerator
    ? (rateOf(accelerator.name)?.[1] ?? 0) * accelerator.count
    : (pricing?.cpu ?? 0) * cpus + (pricing?.memory ?? 0) * memoryGb;
  const instanceType = sliceType(cpus, memoryGb, accelerator);
  return {
    cloud: "kubernetes",
    region: context,
    zone: null,
    instanceType,
    cpus,
    memoryGb,
    accelerator,
    spot: false,
    hourlyCost,
  };
}
