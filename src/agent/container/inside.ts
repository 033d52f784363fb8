// What the warden runs in the container, to have its node made and its agent listening.
import { chmodSync, mkdirSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { BUILD } from "../../base/build.ts";
import { readTextIfExists, writeAtomically } from "../../base/files.ts";
import { quoteAll } from "../../base/shell.ts";
import { reachAgent } from "../host/reach-agent.ts";
import {
  agentSocket,
  newManifest,
  nodeLayout,
  nodeSpecSchema,
  readManifest,
  writeManifest,
} from "../node-folder.ts";
import { INSIDE } from "./record.ts";

/** `run` changes each time the container starts. The node's folder is the image's own home. */
export async function inhabit(run: string, specJson: string): Promise<void> {
  const spec = nodeSpecSchema.parse(JSON.parse(specJson));
  const layout = nodeLayout(homedir());
  const found = readManifest(layout.home);
  if (found?.id !== spec.id) {
    // An image that was made from a node holds that node's jobs and autostop.
    rmSync(layout.state, { recursive: true, force: true });
    mkdirSync(layout.workdir, { recursive: true });
    mkdirSync(layout.state, { mode: 0o700 });
  }
  if (readTextIfExists(layout.boot) !== run) {
    const starts = (found?.starts ?? 0) + 1;
    const devices = spec.gpus?.candidates ?? [];
    writeManifest(layout.home, newManifest(spec, { devices, starts }));
    writeAtomically(layout.boot, run);
  }
  const file = process.argv[1] ?? "";
  const windDown = `exec ${quoteAll([process.execPath, file, "wind-down", layout.home])}\n`;
  if (readTextIfExists(INSIDE.windDown) !== windDown) writeAtomically(INSIDE.windDown, windDown);
  (await reachAgent(layout.home, { file, build: BUILD })).destroy();
  // The machine's account is not root. On its side the socket is in a folder that nobody else may enter.
  chmodSync(agentSocket(layout), 0o666);
}
