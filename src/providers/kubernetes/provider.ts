// The part of the provider that every `status` loads. The rest waits in bundle.ts until it is used.
import { failure } from "../../protocol/failure.ts";
import { lazily, methodsOf } from "../lazy.ts";
import type { Provider, ProviderContext } from "../provider.ts";
import { allowedContexts } from "./settings.ts";

const METHODS = [
  "check",
  "offers",
  "gpus",
  "create",
  "list",
  "start",
  "delete",
  "grow",
  "shrink",
  "whyFixed",
  "lastWords",
  "whyLost",
  "openPorts",
  "endpoints",
  "discover",
  "connect",
] as const;

/** Nodes are pods, in any context of the user's kubeconfig. */
export function createKubernetesProvider(context: ProviderContext): Provider {
  const heavy = lazily(async () => (await import("./bundle.ts")).createKubernetes(context));

  const volumes = async () => (await heavy()).volumes;
  return {
    capabilities: {
      stop: false,
      honours: ["image"],
      inertFields: ["diskSizeGb", "diskTier", "networkTier", "localDisk"],
      consistencyMs: 0,
    },
    volumes: {
      types: ["k8s-pvc", "k8s-hostpath"],
      ...methodsOf(volumes, ["plan", "create", "inspect", "delete", "strays", "ephemeralOf"]),
    },
    places: async (config) => allowedContexts(config).map((name) => `kubernetes/${name}`),
    // Each context has an identity of its own, which is checked where a cluster's pods are found missing.
    account: async () => null,
    ...methodsOf(heavy, METHODS),
    async stop() {
      throw failure("unsupported", "A cluster on Kubernetes cannot be stopped, only removed.");
    },
  };
}
