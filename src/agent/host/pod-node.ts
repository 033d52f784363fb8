import { mkdirSync } from "node:fs";
import { type NodeSpec, newManifest, nodeLayout, readManifest, writeManifest } from "../node-folder.ts";

/** Makes the node of a pod, unless it is there. A pod starts once, and connections that race write the same. */
export function occupyPod(home: string, spec: NodeSpec): void {
  if (readManifest(home)) return;
  mkdirSync(nodeLayout(home).workdir, { recursive: true });
  const devices = spec.gpus?.candidates ?? [];
  writeManifest(home, newManifest(spec, { devices, starts: 1 }));
}
