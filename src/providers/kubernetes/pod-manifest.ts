// The pod that is one node of a cluster. Pure.

import { POD_FILES, POD_FOLDER } from "../../agent/platforms/pod-files.ts";
import { MAIN_CONTAINER } from "../../config/main-container.ts";
import { isFields } from "../../config/merge.ts";
import { failure } from "../../protocol/failure.ts";
import type { Allocation } from "../provider.ts";
import { NVIDIA_RESOURCE, resourceOf } from "./accelerators.ts";
import { WHOLE_CONTEXT } from "./api/errors.ts";
import type { Manifest } from "./api/namespace.ts";
import type { Host } from "./hardware.ts";
import { INDEX_LABEL, ownMetadata, podName } from "./names.ts";
import { imageFor } from "./offers.ts";
import { applyPatch } from "./patch.ts";
import { acceleratorTerms, allowedTerms, bothOf, holds, nodeTerm, type Term } from "./placement.ts";
import { claimOwnership, podVolumes } from "./pod-volumes.ts";
import { podSpecOf, queueOf, type Settings } from "./settings.ts";

const DEFAULT_GRACE_SECONDS = 30;

/**
 * The container's first process, in bash alone. It passes SIGTERM on to the agent as a file, and exits when the
 * agent says so: with 0 after an autodown. Its new name keeps it from `pkill bash`. It has no `$(` or `$$`, which
 * Kubernetes would expand.
 */
const KEEP_ALIVE = `echo $BASHPID >${POD_FILES.mainPid}
printf aloft-init >/proc/$BASHPID/comm
trap 'exit 0' USR1
trap 'exit 143' USR2
trap '[[ -S ${POD_FILES.state}/agent.sock ]] || exit 143; echo >${POD_FILES.terminating}' TERM
{ read -r <> <(:); } &
while :; do wait $! || [[ -d /proc/$! ]] || { read -r <> <(:) & }; done`;

export interface Blueprint {
  allocation: Allocation;
  settings: Settings;
  hosts: Host[] | null;
  serviceAccount: string | undefined;
  pullSecrets: { name?: string | undefined }[];
  /** Some clusters, such as k3s, give GPUs only to pods of the runtime class `nvidia`. */
  hasNvidiaRuntime: boolean;
  /** The node that a volume holds the pod to. */
  node?: string | undefined;
}

export function graceSecondsOf(settings: Settings): number {
  const seconds = podSpecOf(settings).terminationGracePeriodSeconds;
  return typeof seconds === "number" ? seconds : DEFAULT_GRACE_SECONDS;
}

export function hasDefaultImage(resources: Allocation["resources"], settings: Settings): boolean {
  return !resources?.image && !mainContainersIn(podSpecOf(settings)).some(({ image }) => image);
}

export function podManifest(blueprint: Blueprint, index: number): Manifest {
  const { allocation, settings, hosts } = blueprint;
  const { accelerator } = allocation.offer;
  const customized = [
    { metadata: settings.custom_metadata },
    settings.pod_config,
    { metadata: { labels: allocation.labels } },
  ].reduce((pod: Record<string, unknown>, patch) => applyPatch(pod, patch), {
    metadata: usualMetadata(blueprint),
    spec: usualSpec(blueprint, index),
  });
  const own = ownMetadata(allocation, podName(allocation, index));
  // Set whole, since a merge would replace only the first.
  if (isFields(customized.spec)) customized.spec.imagePullSecrets = pullSecretsOf(blueprint);
  const pod = applyPatch(customized, {
    metadata: { ...own, labels: { ...own.labels, [INDEX_LABEL]: `${index}` } },
  });
  assertRunsAgent(pod);

  const suitable = bothOf(
    accelerator ? acceleratorTerms(accelerator, hosts, settings) : undefined,
    allowedTerms(hosts, settings),
  );
  const required = bothOf(suitable, blueprint.node ? [nodeTerm(blueprint.node)] : undefined);
  return (required ? withAffinity(pod, required) : pod) as Manifest;
}

function pullSecretsOf({ settings, pullSecrets }: Blueprint) {
  const own = namesIn(podSpecOf(settings).imagePullSecrets);
  return [...new Set([...own, ...namesIn(pullSecrets)])].map((name) => ({ name }));
}

function usualMetadata({ allocation, settings }: Blueprint) {
  const queue = queueOf(settings);
  const annotations = {
    "kubectl.kubernetes.io/default-container": MAIN_CONTAINER,
    // An autoscaler that moved the pod would destroy its disk.
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
  };
  if (!queue) return { annotations };
  return {
    labels: { "kueue.x-k8s.io/queue-name": queue, "kueue.x-k8s.io/pod-group-name": allocation.nameOnCloud },
    annotations: {
      ...annotations,
      "kueue.x-k8s.io/pod-group-total-count": `${allocation.nodes}`,
      // Otherwise Kueue keeps a deleted pod, and its quota, for a replacement.
      "kueue.x-k8s.io/retriable-in-group": "false",
    },
  };
}

function usualSpec(
  { allocation, settings, hosts, serviceAccount, hasNvidiaRuntime }: Blueprint,
  index: number,
) {
  const { accelerator, cpus, memoryGb, region } = allocation.offer;
  const seen = accelerator && hosts?.find((host) => holds(host, accelerator))?.accelerator?.resource;
  const resource = accelerator && (seen ?? resourceOf(accelerator.name));
  const mebibytes = (gb: number) => `${Math.ceil(gb * 1024)}Mi`;
  const storageGb = allocation.resources?.ephemeralStorageGb;
  const scaled = (factor: number) => ({
    cpu: `${Math.ceil((cpus ?? 1) * factor * 1000)}m`,
    memory: mebibytes((memoryGb ?? 1) * factor),
    ...(storageGb && { "ephemeral-storage": mebibytes(storageGb * factor) }),
  });
  const limitFactor = Number(settings.set_pod_resource_limits ?? 0);
  const ofTask = podVolumes(allocation, settings, index);
  const ownMounts = [
    ...mountPathsIn(podSpecOf(settings)),
    ...ofTask.mounts.map(({ mountPath }) => mountPath),
  ];
  const volumes = [
    { name: "aloft", path: POD_FOLDER, emptyDir: {} },
    // The runtime's own 64 MB are too few for NCCL and for data loaders.
    { name: "dshm", path: "/dev/shm", emptyDir: { medium: "Memory" } },
  ].filter(({ path }) => !ownMounts.includes(path));
  const hasGpus =
    resource?.startsWith("nvidia") ||
    /"(nvidia\.com\/[^"]*|claims)":/.test(JSON.stringify(podSpecOf(settings).containers ?? []));
  const ownVolumes = namesIn(podSpecOf(settings).volumes);

  return {
    restartPolicy: "Never",
    terminationGracePeriodSeconds: DEFAULT_GRACE_SECONDS,
    serviceAccountName: serviceAccount,
    securityContext: claimOwnership(allocation, settings),
    runtimeClassName: hasNvidiaRuntime && resource === NVIDIA_RESOURCE ? "nvidia" : undefined,
    tolerations: resource ? [{ key: resource, operator: "Exists", effect: "NoSchedule" }] : [],
    // A volume of the user's under the same name takes the place of Aloft's, as it can have only one source.
    volumes: [
      ...volumes
        .filter(({ name }) => !ownVolumes.includes(name))
        .map(({ name, emptyDir }) => ({ name, emptyDir })),
      ...ofTask.volumes,
    ],
    containers: [
      {
        name: MAIN_CONTAINER,
        image: imageFor(allocation.resources, region ?? ""),
        command: ["bash", "-c", KEEP_ALIVE],
        // CUDA images ask for every GPU of the node, other people's included.
        env: hasGpus ? [] : [{ name: "NVIDIA_VISIBLE_DEVICES", value: "void" }],
        volumeMounts: [...volumes.map(({ name, path }) => ({ name, mountPath: path })), ...ofTask.mounts],
        resources: {
          requests: scaled(1),
          limits: {
            ...(limitFactor && scaled(limitFactor)),
            ...(resource && { [resource]: `${accelerator.count}` }),
          },
        },
      },
    ],
  };
}

const fieldsIn = (list: unknown) => (Array.isArray(list) ? list.filter(isFields) : []);
const namesIn = (list: unknown) => fieldsIn(list).map((item) => item.name);

function mainContainersIn(spec: Record<string, unknown>) {
  return fieldsIn(spec.containers).filter(({ name }) => (name ?? MAIN_CONTAINER) === MAIN_CONTAINER);
}

export function mountPathsIn(spec: Record<string, unknown>): unknown[] {
  const main = mainContainersIn(spec);
  return main.flatMap((container) => fieldsIn(container.volumeMounts)).map((mount) => mount.mountPath);
}

function assertRunsAgent(pod: Record<string, unknown>): void {
  const [main] = fieldsIn(isFields(pod.spec) ? pod.spec.containers : undefined);
  if (Array.isArray(main?.command) && main.command.includes(KEEP_ALIVE)) return;
  throw failure(
    "invalid_request",
    `\`kubernetes.pod_config\` replaces the command of the container ${MAIN_CONTAINER}, which autodown needs.`,
    {
      next: "Leave `command` out there, and put what it did in `setup`.",
      scope: WHOLE_CONTEXT,
    },
  );
}

const TERMS_PATH = [
  "spec",
  "affinity",
  "nodeAffinity",
  "requiredDuringSchedulingIgnoredDuringExecution",
  "nodeSelectorTerms",
];

function withAffinity(value: unknown, terms: Term[], [key, ...rest] = TERMS_PATH): unknown {
  if (key === undefined) return bothOf(fieldsIn(value), terms);
  const fields = isFields(value) ? value : {};
  return { ...fields, [key]: withAffinity(fields[key], terms, rest) };
}
