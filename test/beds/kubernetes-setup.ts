// Starts the one cluster that the Kubernetes tests share, and fails the run if they leave anything in it.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { packedCopy } from "../../src/providers/runtime/packed-node.ts";

const SCRIPT = fileURLToPath(new URL("kubernetes.sh", import.meta.url));
const KINDS = "pods,services,ingresses,secrets,configmaps,serviceaccounts,roles,rolebindings";
const bed = (...args) => execFileSync(SCRIPT, args, { encoding: "utf8" }).trim();

export default async function setUp({ provide }) {
  if (!process.env.ALOFT_BED_NETWORK) throw new Error("Run these tests with `npm run test:beds`.");
  bed("up");
  provide("packedNode", await packedCopy(process.execPath, join(process.env.ALOFT_K8S_DIR, "packed")));
  // Nothing can be pulled here, so Debian stands in for the default image.
  bed("enter", "ctr", "images", "tag", "localhost/aloft/node:test", "docker.io/library/python:3.12-bookworm");
  return () => {
    const left = bed("enter", "kubectl", "get", KINDS, "-A", "-l", "aloft-installation", "-o", "name");
    bed("down");
    if (!left) return;
    process.exitCode = 1;
    throw new Error(`The tests left these in the cluster:\n${left}`);
  };
}
