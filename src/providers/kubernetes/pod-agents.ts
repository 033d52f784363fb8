// Puts the runtime in pods, and connects to their agents.

import type { Duplex } from "node:stream";
import type { NodeSpec } from "../../agent/node-folder.ts";
import { POD_FILES, type PodSettings } from "../../agent/platforms/pod-files.ts";
import { isGpu } from "../../catalog/accelerators.ts";
import { AloftError, failure, isFailure } from "../../protocol/failure.ts";
import { EVERYWHERE } from "../../protocol/scopes.ts";
import type { Allocation, Machine, Operation, ProviderContext } from "../provider.ts";
import { parseReport, runScript } from "../runtime/channel.ts";
import { inspectionScript, supplyRuntime } from "../runtime/deliver.ts";
import { RemoteAgent } from "../runtime/remote-agent.ts";
import { soleNodeSpec } from "../runtime/sole-node.ts";
import type { Namespace } from "./api/namespace.ts";
import { PODS, type Pod } from "./api/objects.ts";
import type { Watch } from "./api/watch.ts";
import { indexOf, sharedName } from "./names.ts";
import { nodeGone, podChannel } from "./pod-channel.ts";
import { fateOf, hasEnded, hasRetired } from "./pod-fate.ts";
import { graceSecondsOf, hasDefaultImage } from "./pod-manifest.ts";
import { unsuitableImage } from "./pod-start.ts";
import { linkingScript, writabilityScript } from "./pod-volumes.ts";
import type { PodWatches } from "./pod-watches.ts";
import { settingsOf } from "./settings.ts";

const INSPECT_TIMEOUT_MS = 60_000;
const TOOLS = "/bin/bash tar cat chmod head ln mkdir mktemp mv rm sleep uname wc";

/** Pods may share a home, so there the agent's state and logs are links into each pod's own volume. */
const SET_UP = `
for tool in ${TOOLS}; do type -P $tool >/dev/null || echo "lacks $tool"; done
type -P gzip >/dev/null && echo "gzip yes"
mkdir -p "$HOME"
mkdir -p -m 700 ${POD_FILES.state} ${POD_FILES.logs}
[[ -L ~/.aloft-node ]] || ln -sT ${POD_FILES.state} ~/.aloft-node
[[ -e ~/sky_logs ]] || ln -sT ${POD_FILES.logs} ~/sky_logs`;

export class PodAgents {
  readonly #context: ProviderContext;
  readonly #agent: RemoteAgent;
  readonly #watches: PodWatches;

  constructor(context: ProviderContext, watches: PodWatches) {
    this.#context = context;
    this.#agent = new RemoteAgent(context);
    this.#watches = watches;
  }

  /** Part of a create, so that pods of an unsuitable image are removed at once. */
  async equip(namespace: Namespace, allocation: Allocation, pod: Pod, operation: Operation): Promise<void> {
    const channel = podChannel(namespace, pod.metadata.name);
    const options = { signal: operation.signal, timeoutMs: INSPECT_TIMEOUT_MS };
    const ofVolumes = [linkingScript(allocation), writabilityScript(allocation)];
    const script = [SET_UP, ...ofVolumes, inspectionScript(this.#context)].join("\n");
    const { stdout } = await runScript(channel, script, options);
    const report = parseReport(stdout);
    if (report.one("lacks")) throw new AloftError(unsuitableImage(pod, report.all("lacks")));
    if (report.one("occupied")) {
      const message = `A volume cannot be put at ${report.all("occupied").join(", ")}, since something else is there.`;
      const next =
        "Choose another path in `volumes`, or give it as an absolute one, which hides what is there.";
      throw failure("invalid_request", message, { next, scope: EVERYWHERE });
    }
    // No failure, since the task may only read there.
    if (report.one("unwritable") && indexOf(pod) === 0) {
      await operation.waiting?.(
        `The image's user cannot write to ${report.all("unwritable").join(", ")}. If the task must, set \`securityContext.fsGroup\` or \`runAsUser\` in \`kubernetes.pod_config\`.`,
      );
    }
    await supplyRuntime(channel, report, this.#context, operation).catch((error) => {
      if (!isFailure(error, "unsupported")) throw error;
      const { message, detail } = error.failure;
      const lacking = / lacks (.*), which/.exec(message)?.[1] ?? "what Node.js runs on";
      throw new AloftError(unsuitableImage(pod, [lacking], detail));
    });
  }

  async connect(
    namespace: Namespace,
    allocation: Allocation,
    machine: Machine,
    operation: Operation,
  ): Promise<Duplex> {
    const { pods, release } = await this.#watches.open(namespace, allocation);
    const isOver = new AbortController();
    const dialling = new AbortController();
    const abort = () => dialling.abort(operation.signal.reason);
    if (operation.signal.aborted) abort();
    operation.signal.addEventListener("abort", abort);
    let stream: Duplex | undefined;
    // When a node dies, the connections to its pods hang.
    void untilEnded(pods, machine.id, isOver.signal).then(() => {
      release();
      const ended = failure("unreachable", `Pod ${machine.id} has ended.`);
      if (stream) stream.destroy(ended);
      else dialling.abort(ended);
    });
    try {
      const spec = nodeSpecOf(namespace, allocation, machine, operation);
      const channel = podChannel(namespace, machine.id);
      stream = await this.#agent.connect(
        channel,
        "~",
        { ...operation, signal: dialling.signal },
        spec,
        "occupy",
      );
      return stream.once("close", () => isOver.abort());
    } catch (error) {
      isOver.abort();
      if (!isFailure(error, "unreachable", "transient", "not_found", "invalid_request", "system"))
        throw error;
      const pod = await namespace.get(PODS, machine.id).catch(() => Promise.reject(error));
      if (pod && !hasEnded(pod)) throw error;
      const last = pod ?? pods.departed.get(machine.id);
      throw nodeGone(machine.id, last && !hasRetired(last) ? fateOf(last) : undefined);
    } finally {
      operation.signal.removeEventListener("abort", abort);
    }
  }
}

async function untilEnded(pods: Watch<Pod>, name: string, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    const pod = pods.objects.get(name);
    if (pod ? hasEnded(pod) : pods.departed.has(name)) return;
    await pods.changes.next({ signal });
  }
}

function nodeSpecOf(
  namespace: Namespace,
  allocation: Allocation,
  machine: Machine,
  { config }: Operation,
): NodeSpec {
  const { accelerator } = allocation.offer;
  const count = accelerator && isGpu(accelerator.name) ? accelerator.count : 0;
  const kubernetes = settingsOf(config, namespace.context);
  const settings: PodSettings = {
    namespace: namespace.namespace,
    configMap: sharedName(allocation),
    isHead: machine.index === 0,
    graceSeconds: graceSecondsOf(kubernetes),
  };
  return {
    ...soleNodeSpec(allocation, machine, count),
    providesPython: hasDefaultImage(allocation.resources, kubernetes),
    platform: { name: "pod", settings },
  };
}
