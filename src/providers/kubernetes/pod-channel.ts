// Bash in a pod's main container.
import { POD_FILES } from "../../agent/platforms/pod-files.ts";
import { MAIN_CONTAINER } from "../../config/main-container.ts";
import { type Failure, failure } from "../../protocol/failure.ts";
import { BASH_COMMAND, type Channel, lastLine, ONE_MACHINE, startSession } from "../runtime/channel.ts";
import { kubectl } from "./api/errors.ts";
import { execInPod } from "./api/exec.ts";
import type { Namespace } from "./api/namespace.ts";

const START_TIMEOUT_MS = 60_000;

/** A user that the image does not know has no home. GKE mounts NVIDIA's driver where only CUDA images look. */
const PREPARE = `
if [[ ! -d $HOME || ! -w $HOME || $HOME == / ]]; then export HOME=${POD_FILES.spareHome}; fi
if [[ -d /usr/local/nvidia/lib64 && $LD_LIBRARY_PATH != */usr/local/nvidia/lib64* ]]; then
  export PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=\${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64
fi`;

export function podChannel(namespace: Namespace, pod: string): Channel {
  const label = `pod ${pod}`;
  const unreachable = (message: string, stderr: string) =>
    failure("unreachable", message, {
      detail: lastLine(stderr),
      next: `Look at it with ${kubectl(namespace, `describe pod ${pod}`)}.`,
      scope: ONE_MACHINE,
    });
  return {
    label,
    async open(script, signal) {
      const carrier = await execInPod(namespace.until(signal), pod, MAIN_CONTAINER, BASH_COMMAND);
      const session = await startSession(carrier, `${PREPARE}\n${script}`, {
        timeoutMs: START_TIMEOUT_MS,
        signal,
        lost: (stderr) => unreachable(`The connection to ${label} broke.`, stderr),
      });
      if ("stdin" in session) return session;
      throw unreachable(`No command could be started in ${label}.`, session.stderr);
    },
  };
}

export function nodeGone(pod: string, cause?: Failure) {
  return failure("not_found", cause?.message ?? `Pod ${pod} is gone.`, {
    code: "node_gone",
    detail: cause?.detail,
    next: cause?.next ?? "Run `aloft status --refresh`.",
  });
}
