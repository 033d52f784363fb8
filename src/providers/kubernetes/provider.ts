// The part of the provider that every `status` loads. The rest waits in bundle.ts until it is used.
import { failure } from "../../protocol/failure.ts";
import type { Provider, ProviderContext } from "../provider.ts";
import { allowedContexts } from "./settings.ts";

/** Nodes are pods, in any context of the user's kubeconfig. */
export function createKubernetesProvider(context: ProviderContext): Provider {
  const load = async () => (await import("./bundle.ts")).createKubernetes(context);
  let loading: ReturnType<typeof load> | undefined;
  const heavy = () => {
    loading ??= load();
    return loading;
  };

  return {
    capabilities: {
      stop: false,
      honours: ["image"],
      inertFields: ["diskSizeGb", "diskTier", "networkTier", "localDisk"],
      consistencyMs: 0,
    },
    volumes: {
      types: ["k8s-pvc", "k8s-hostpath"],
      plan: async (...args) => (await heavy()).volumes.plan(...args),
      create: async (...args) => (await heavy()).volumes.create(...args),
      inspect: async (...args) => (await heavy()).volumes.inspect(...args),
      delete: async (...args) => (await heavy()).volumes.delete(...args),
      strays: async (...args) => (await heavy()).volumes.strays(...args),
      ephemeralOf: async (...args) => (await heavy()).volumes.ephemeralOf(...args),
    },
    places: async (config) => allowedContexts(config).map((name) => `kubernetes/${name}`),
    // Each context has an identity of its own, which is checked where a cluster's pods are found missing.
    account: async () => null,
    check: async (...args) => (await heavy()).check(...args),
    offers: async (...args) => (await heavy()).offers(...args),
    gpus: async (...args) => (await heavy()).gpus(...args),
    create: async (...args) => (await heavy()).create(...args),
    list: async (...args) => (await heavy()).list(...args),
    // A launch that was cut short takes up its pods again.
    start: async (...args) => (await heavy()).start(...args),
    async stop() {
      throw failure("unsupported", "A cluster on Kubernetes cannot be stopped, only removed.");
    },
    delete: async (...args) => (await heavy()).delete(...args),
    grow: async (...args) => (await heavy()).grow(...args),
    shrink: async (...args) => (await heavy()).shrink(...args),
    whyFixed: async (...args) => (await heavy()).whyFixed(...args),
    lastWords: async (...args) => (await heavy()).lastWords(...args),
    whyLost: async (...args) => (await heavy()).whyLost(...args),
    openPorts: async (...args) => (await heavy()).openPorts(...args),
    endpoints: async (...args) => (await heavy()).endpoints(...args),
    discover: async (...args) => (await heavy()).discover(...args),
    connect: async (...args) => (await heavy()).connect(...args),
  };
}
