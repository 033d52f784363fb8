// Opens the head's ports. What this makes belongs to the head's pod, so it goes with that, however that goes.
import { allToEnd } from "../../base/async.ts";
import { expandPorts, hostAndPort } from "../../base/ports.ts";
import { AloftError, failure, isFailure } from "../../protocol/failure.ts";
import type { Allocation, Endpoints } from "../provider.ts";
import { LABELS } from "../vm/labels.ts";
import { tolerate } from "./api/errors.ts";
import type { Manifest, Namespace } from "./api/namespace.ts";
import { INGRESSES, type Kind, PODS, SERVICES } from "./api/objects.ts";
import { INDEX_LABEL, podName, sharedMetadata, sharedName } from "./names.ts";
import { applyPatch } from "./patch.ts";
import { nodeGone } from "./pod-channel.ts";
import { awaitGone } from "./removal.ts";
import type { Settings } from "./settings.ts";

/** A service lists its ports one by one, and cloud load balancers take about this many. */
const MAX_PORTS = 100;

interface Place {
  namespace: Namespace;
  allocation: Allocation;
  settings: Settings;
}

export function kindsForPorts({ ports = "loadbalancer" }: Settings): Kind[] {
  return { loadbalancer: [SERVICES], ingress: [SERVICES, INGRESSES], podip: [] }[ports];
}

export function whyTooManyPorts(ranges: string[], settings: Settings) {
  const count = expandPorts(ranges).length;
  if (settings.ports === "podip" || count <= MAX_PORTS) return undefined;
  return failure(
    "invalid_request",
    `Kubernetes can open up to ${MAX_PORTS} ports, and \`ports\` has ${count}.`,
    {
      next: "Pods reach each other on any port, so list only those that are needed from outside.",
    },
  );
}

const pathOf = ({ namespace, allocation }: Place, port: number) =>
  `/skypilot/${namespace.namespace}/${allocation.nameOnCloud}/${port}`;

function objectsFor(place: Place, ranges: string[], metadata: Manifest["metadata"]): [Kind, Manifest][] {
  const { allocation, settings } = place;
  if (settings.ports === "podip" || ranges.length === 0) return [];
  const tooMany = whyTooManyPorts(ranges, settings);
  if (tooMany) throw tooMany;
  const ports = expandPorts(ranges);
  const service = {
    type: settings.ports === "ingress" ? "ClusterIP" : "LoadBalancer",
    selector: { [LABELS.allocation]: allocation.id, [INDEX_LABEL]: "0" },
    ports: ports.map((port) => ({ name: `port-${port}`, port })),
  };
  if (settings.ports !== "ingress") return [[SERVICES, { metadata, spec: service }]];

  const annotations = {
    "nginx.ingress.kubernetes.io/use-regex": "true",
    "nginx.ingress.kubernetes.io/rewrite-target": "/$2",
  };
  const paths = ports.map((number) => ({
    path: `${pathOf(place, number)}(/|$)(.*)`,
    pathType: "ImplementationSpecific",
    backend: { service: { name: metadata.name, port: { number } } },
  }));
  const ingress = {
    metadata: { ...applyPatch({ annotations }, metadata), name: metadata.name },
    spec: { ingressClassName: "nginx", rules: [{ http: { paths } }] },
  };
  return [
    [SERVICES, { metadata, spec: service }],
    [INGRESSES, ingress],
  ];
}

/** Before any pod is made, so that a refusal holds no GPUs and leads to the next place. */
export async function assertCanOpenPorts(place: Place): Promise<void> {
  const { namespace, allocation, settings } = place;
  const objects = objectsFor(place, allocation.resources?.ports ?? [], sharedMetadata(allocation, settings));
  await allToEnd(objects.map(([kind, manifest]) => namespace.rehearse(kind, manifest))).catch(withOtherWays);
}

export async function openPorts(place: Place, ranges: string[]): Promise<void> {
  const { namespace, allocation, settings } = place;
  const head = await namespace.get(PODS, podName(allocation, 0));
  if (!head) throw nodeGone(podName(allocation, 0));
  const metadata = sharedMetadata(allocation, settings, { kind: PODS.kind, object: head });
  for (const [kind, manifest] of objectsFor(place, ranges, metadata)) {
    const put = async () => {
      if (await namespace.get(kind, metadata.name))
        await namespace.patch(kind, metadata.name, { spec: manifest.spec });
      else await namespace.create(kind, manifest);
    };
    await put().catch(withOtherWays);
  }
}

function withOtherWays(error: unknown): never {
  if (!isFailure(error, "quota", "permission", "invalid_request")) throw error;
  throw new AloftError({
    ...error.failure,
    message: `The task's \`ports\` cannot be opened. ${error.failure.message}`,
    next: "`kubernetes.ports: podip` makes no service, and `aloft port-forward` needs none.",
  });
}

export async function endpointsOf(place: Place, ranges: string[]): Promise<Endpoints> {
  const { namespace, allocation, settings } = place;
  const mode = settings.ports;
  const balanced = async () => {
    const object = await namespace.get(mode === "ingress" ? INGRESSES : SERVICES, sharedName(allocation));
    const [address] = object?.status.loadBalancer.ingress ?? [];
    return address?.ip ?? address?.hostname;
  };
  const host =
    mode === "podip" ? (await namespace.get(PODS, podName(allocation, 0)))?.status.podIP : await balanced();
  const endpointOf = (port: number) => {
    if (!host) return null;
    return mode === "ingress"
      ? `${host.includes(":") ? `[${host}]` : host}${pathOf(place, port)}`
      : hostAndPort(host, port);
  };
  return Object.fromEntries(expandPorts(ranges, MAX_PORTS).map((port) => [port, endpointOf(port)]));
}

/** A load balancer is paid for until its service has gone. */
export async function closePorts(namespace: Namespace, allocation: Allocation): Promise<void> {
  const name = sharedName(allocation);
  const close = async (kind: Kind) => {
    if (!(await namespace.get(kind, name).catch(tolerate(403)))) return;
    await namespace.delete(kind, name);
    await awaitGone(namespace, kind, { fieldSelector: `metadata.name=${name}` });
  };
  await allToEnd([SERVICES, INGRESSES].map(close));
}
