// Brings about in one pod what otherwise happens only by chance on a busy node.
import { readdirSync, readFileSync } from "node:fs";
import { constants } from "node:os";
import { onTestFinished } from "vitest";
import { onNode } from "./kubernetes-bed.ts";

const API_SERVICE_IP = "10.96.0.1";

/** The node drops the pod's first packets to the API server, which holds its call up for some seconds. */
export async function delayFirstApiCall({ status }) {
  const firstFour = ["-m", "limit", "--limit", "1/hour", "--limit-burst", "4"];
  const rule = ["PREROUTING", "-s", status.podIP, "-d", API_SERVICE_IP, ...firstFour, "-j", "DROP"];
  await onNode("iptables", "-t", "raw", "-A", ...rule);
  onTestFinished(() => onNode("iptables", "-t", "raw", "-D", ...rule));
}

function procFile(pid, name) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

/** Process 1 of the pod's container, as seen from outside it. */
export function firstProcessOf({ status }) {
  const [, containerId] = status.containerStatuses[0].containerID.split("://");
  const pid = readdirSync("/proc").find(
    (entry) =>
      procFile(entry, "cgroup").includes(containerId) && /^NSpid:.*\t1$/m.test(procFile(entry, "status")),
  );
  return {
    pid: Number(pid),
    isPending(signal) {
      const [, mask] = /^ShdPnd:\t(\w+)/m.exec(procFile(pid, "status"));
      return (BigInt(`0x${mask}`) & (1n << BigInt(constants.signals[signal] - 1))) !== 0n;
    },
  };
}
