// Which contexts may be used, and the settings that hold in each.
import type { Config } from "../../config/load.ts";
import { isFields, mergeSettings } from "../../config/merge.ts";
import type { Failure } from "../../protocol/failure.ts";
import { namesIdentity } from "../remote-identity.ts";
import { Kubeconfig } from "./kubeconfig.ts";

type Section = NonNullable<Config["kubernetes"]>;
export type Settings = Omit<Section, "allowed_contexts" | "context_configs">;

function workspaceOf(config: Config) {
  return config.workspaces?.[config.active_workspace ?? "default"]?.kubernetes;
}

/** In the order of failover. A listed context that the kubeconfig lacks is kept, so that its error is seen. */
export function allowedContexts(config: Config): string[] {
  const workspace = workspaceOf(config);
  if (workspace?.disabled) return [];
  const allowsAll = /^(1|true)$/i.test(process.env.SKYPILOT_ALLOW_ALL_KUBERNETES_CONTEXTS ?? "");
  const allowed =
    workspace?.allowed_contexts ?? config.kubernetes?.allowed_contexts ?? (allowsAll ? "all" : undefined);
  if (Array.isArray(allowed)) return [...new Set(allowed)];
  const { names, current } = new Kubeconfig();
  if (allowed === "all") return names.toSorted((a, b) => Number(b === current) - Number(a === current));
  return current ? [current] : [];
}

export function settingsOf(config: Config, context: string): Settings {
  const layers = [config.kubernetes, workspaceOf(config)].flatMap((section): Settings[] => {
    const { allowed_contexts: _, context_configs: byContext, ...general } = section ?? {};
    return [general, byContext?.[context] ?? {}];
  });
  return layers.reduce((merged, layer) => mergeSettings(merged, layer), {});
}

export function queueOf({ kueue, quota }: Settings): string | undefined {
  return quota?.queue ?? kueue?.local_queue_name;
}

export function podSpecOf({ pod_config: pod }: Settings): Record<string, unknown> {
  return isFields(pod?.spec) ? pod.spec : {};
}

/** Whether a full cluster may yet make room: by growing, through a queue, or by preempting others. */
export function mayWaitForRoom(settings: Settings): boolean {
  const { autoscaler, provision_timeout: timeout } = settings;
  return (
    timeout !== undefined || !!(autoscaler || queueOf(settings) || podSpecOf(settings).priorityClassName)
  );
}

/** The existing service account that the user named, if any. */
export function namedServiceAccount(settings: Settings): string | undefined {
  const { serviceAccountName, serviceAccount } = podSpecOf(settings);
  const named = serviceAccountName ?? serviceAccount ?? settings.remote_identity;
  return namesIdentity(named) ? named : undefined;
}

export function whyUnhonoured(settings: Settings, context: string): Failure | undefined {
  const { remote_identity: identity, enable_docker: docker, set_pod_resource_limits: limits } = settings;
  const restartPolicy = podSpecOf(settings).restartPolicy ?? "Never";
  const isLimit = typeof limits === "number" ? limits >= 1 : typeof (limits ?? false) === "boolean";
  if (!isLimit) {
    const message = "`kubernetes.set_pod_resource_limits` must be true, false, or a number of 1 or more.";
    return { class: "invalid_request", message };
  }
  const unbuilt = {
    dws: settings.dws?.enabled,
    enable_docker: docker,
    auto_mounts: settings.auto_mounts?.length,
    post_provision_runcmd: settings.post_provision_runcmd,
    rdma: settings.rdma,
    "remote_identity: LOCAL_CREDENTIALS": identity === "LOCAL_CREDENTIALS",
    "remote_identity: [...]": identity && typeof identity !== "string",
    [`pod_config.spec.restartPolicy: ${restartPolicy}`]: restartPolicy !== "Never",
  };
  const keys = Object.entries(unbuilt).flatMap(([key, isSet]) => (isSet ? [`\`kubernetes.${key}\``] : []));
  if (keys.length === 0) return undefined;
  return {
    class: "unsupported",
    message: `Aloft cannot honour ${keys.join(", ")} on Kubernetes context ${context} yet.`,
    next: "Leave that out to launch without it.",
  };
}
