// A node that is a Kubernetes pod. It uses the API where its service account may, and otherwise just exits.
import { existsSync, readFileSync, watch, writeFileSync } from "node:fs";
import { request } from "node:https";
import { setTimeout } from "node:timers/promises";
import { settlesWithin } from "../../base/async.ts";
import { readTextIfExists, writeAtomically } from "../../base/files.ts";
import type { Notice } from "../../protocol/agent.ts";
import { signalProcess } from "../processes.ts";
import type { ThisNode } from "../this-node.ts";
import { fitWords } from "./fit-words.ts";
import type { Platform } from "./platform.ts";
import { LAST_WORDS_KEY, POD_FILES, POD_FOLDER, podSettingsSchema } from "./pod-files.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";
const TERMINATION_LOG = "/dev/termination-log";
/** What a pod's status takes. Kubernetes cuts off the rest. */
const MAX_TERMINATION_BYTES = 4000;
/** The time for each try. Last words have another way out, which must be taken within the pod's grace time. */
const PUBLISH_TRIES_MS = [5000, 5000, 5000];
/** A pod on a busy node may need long, and what it fails to delete stays until the server next runs. */
const DELETE_TRIES_MS = [5000, 10_000, 20_000];
const API_RETRY_MS = 500;
const FILE_CHECK_MS = 1000;
/** The head holds its hardware meanwhile. After that the config map is left for the server to delete. */
const WORKERS_PATIENCE_MS = 30_000;
const SIGNAL_REPEAT_MS = 200;

export function pod({ manifest }: ThisNode, stored: unknown): Platform {
  const { namespace, configMap, isHead, graceSeconds } = podSettingsSchema.parse(stored);
  const base = `/api/v1/namespaces/${namespace}`;
  const publish = (text: string) =>
    callApi("PATCH", `${base}/configmaps/${configMap}`, { data: { [LAST_WORDS_KEY]: text } });
  let isRetiring = false;

  return {
    lastWordsLogBytes: 256 * 1024,

    async leaveLastWords(text) {
      writeAtomically(POD_FILES.lastWords, text);
      if (!(await publish(text))) writeFileSync(TERMINATION_LOG, fitWords(text, MAX_TERMINATION_BYTES));
    },

    async retire(_down, workersGone = Promise.resolve()) {
      isRetiring = true;
      const words = readTextIfExists(POD_FILES.lastWords);
      // Words that only the pod's status holds would be deleted with it.
      const mayDelete = words === undefined || (await publish(words));
      // The role goes with the map, and each worker needs it to delete its own pod.
      const isMapSpare =
        isHead && words === undefined && (await settlesWithin(workersGone, WORKERS_PATIENCE_MS));
      const isDeleted = mayDelete && (await callApi("DELETE", `${base}/pods/${manifest.id}`));
      if (isDeleted && isMapSpare) await callApi("DELETE", `${base}/configmaps/${configMap}`);
      await endPod("SIGUSR1");
    },

    watchForNotices(receive) {
      const notice: Notice = { message: `Kubernetes is ending pod ${manifest.id}.`, graceSeconds };
      onceTerminating(() => isRetiring || receive(notice));
    },

    vacate: () => void endPod("SIGUSR2"),
  };
}

/** Every process of a container ends with its first. That is bash, which loses a signal that arrives along with SIGTERM. */
async function endPod(signal: "SIGUSR1" | "SIGUSR2"): Promise<never> {
  const pid = Number(readFileSync(POD_FILES.mainPid, "utf8"));
  for (;;) {
    signalProcess(pid, signal);
    await setTimeout(SIGNAL_REPEAT_MS);
  }
}

function onceTerminating(act: () => void): void {
  let hasActed = false;
  const check = () => {
    if (hasActed || !existsSync(POD_FILES.terminating)) return;
    hasActed = true;
    act();
  };
  setInterval(check, FILE_CHECK_MS);
  try {
    watch(POD_FOLDER, check).on("error", check);
  } catch {
    // The node has run out of inotify instances, which all its pods share.
  }
}

/** False if the pod has no token, no right or no way to the API server. Each call is safe to repeat. */
async function callApi(method: string, path: string, body: unknown = {}): Promise<boolean> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  const [token, ca] = ["token", "ca.crt"].map((name) => readTextIfExists(`${SERVICE_ACCOUNT}/${name}`));
  if (!host || !token) return false;
  const payload = JSON.stringify(body);
  const headers = {
    authorization: `Bearer ${token.trim()}`,
    "content-type": method === "PATCH" ? "application/merge-patch+json" : "application/json",
    "content-length": Buffer.byteLength(payload),
  };
  for (const timeoutMs of method === "DELETE" ? DELETE_TRIES_MS : PUBLISH_TRIES_MS) {
    const outcome = await new Promise<number | Error | undefined>((resolve) => {
      request({ host, port, method, path, ca, headers, signal: AbortSignal.timeout(timeoutMs) })
        .on("response", (response) => resolve(response.resume().statusCode))
        .on("error", resolve)
        .end(payload);
    });
    if (typeof outcome === "number" && outcome < 300) return true;
    console.error(new Date(), `${method} ${path} gave ${outcome}`);
    const isRefused = typeof outcome === "number" && outcome < 500 && outcome !== 429;
    if (isRefused) break;
    await setTimeout(API_RETRY_MS);
  }
  return false;
}
