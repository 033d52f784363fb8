import { lstatSync } from "node:fs";
import { join } from "node:path";
import { bootId } from "../base/process-identity.ts";
import { nodeIsGone } from "./host/nodes.ts";
import { wrapInMountView } from "./mount-view.ts";
import { type NodeLayout, type NodeManifest, nodeLayout, readManifest } from "./node-folder.ts";
import { MARK_VARIABLE } from "./processes.ts";
import { SettingsFile } from "./settings.ts";
import { toolFolders } from "./tools/provided.ts";
import { WallClock } from "./wall-clock.ts";

const DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin";

/** The node that this process serves, and what every process started on it is given. */
export class ThisNode {
  readonly layout: NodeLayout;
  readonly manifest: NodeManifest;
  readonly settings: SettingsFile;
  readonly clock = new WallClock();
  /** Changes when the node is stopped or its machine restarts, either of which ends every process. */
  readonly epoch: string;

  constructor(home: string) {
    const manifest = readManifest(home);
    if (!manifest) throw nodeIsGone(home);
    this.layout = nodeLayout(home);
    this.manifest = manifest;
    this.settings = new SettingsFile(this.layout.settings);
    this.epoch = `${bootId()}/${manifest.starts}`;
  }

  mark(role: string): string {
    return `${this.manifest.id}/${role}`;
  }

  environment(role: string): Record<string, string> {
    const ownPrograms = join(this.layout.home, ".local", "bin");
    return {
      ...(process.env as Record<string, string>),
      PATH: [ownPrograms, ...toolFolders(this), process.env.PATH ?? DEFAULT_PATH].join(":"),
      ...Object.fromEntries(this.gpuVariables(null)),
      [MARK_VARIABLE]: this.mark(role),
    };
  }

  /** Null means all of the node's GPUs, which needs saying only when the host has others too. */
  gpuVariables(devices: number[] | null): [string, string][] {
    const { hostGpuCount, devices: own } = this.manifest;
    // CUDA's default order is by speed, while claims go by nvidia-smi's numbers.
    const order: [string, string][] = hostGpuCount > 0 ? [["CUDA_DEVICE_ORDER", "PCI_BUS_ID"]] : [];
    if (devices === null && own.length === hostGpuCount) return order;
    return [...order, ["CUDA_VISIBLE_DEVICES", (devices ?? own).join(",")]];
  }

  /** The command line that runs `argv` with the node's absolute mounts in view. */
  withMounts(argv: string[]): string[] {
    const { mountView } = this.layout;
    // A destination is recorded before its first sync, which may have failed.
    const isPresent = (destination: string) =>
      lstatSync(join(mountView, destination), { throwIfNoEntry: false });
    return wrapInMountView(mountView, this.settings.current.mounts.filter(isPresent), argv);
  }
}
