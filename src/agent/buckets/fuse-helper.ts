// rclone leaves the act of mounting to `fusermount3`, which few images have. Root needs no such rights, so for it
// the agent plays that part: it mounts /dev/fuse, and hands the open device over on the socket that rclone gave.
import { spawnSync } from "node:child_process";
import { mkdirSync, openSync } from "node:fs";
import { delimiter, join } from "node:path";
import { parseArgs } from "node:util";
import { replaceIfChanged } from "../../base/files.ts";
import { quoteAll } from "../../base/shell.ts";

const HELPER_FOLDER = "bin";
const FIXED_OPTIONS = ["nosuid", "nodev", "fd=3", "rootmode=40000", "user_id=0", "group_id=0"];

interface PipeHandle {
  open(descriptor: number): number;
  setBlocking(isBlocking: boolean): number;
}

/** The helper comes last, so that the node's own is preferred. */
export const pathWithHelper = (folder: string) =>
  [process.env.PATH, join(folder, HELPER_FOLDER)].filter(Boolean).join(delimiter);

export function writeHelper(folder: string): void {
  const file = join(folder, HELPER_FOLDER, "fusermount3");
  const agent = quoteAll([process.execPath, process.argv[1] ?? "", "fuse-helper"]);
  mkdirSync(join(folder, HELPER_FOLDER), { recursive: true });
  const script = `#!/bin/sh
if [ "$1" = -u ]; then shift; exec umount --no-canonicalize "$@"; fi
NODE_CHANNEL_FD=$_FUSE_COMMFD exec ${agent} "$@"
`;
  replaceIfChanged(file, script, 0o700);
}

/** Takes `-o OPTIONS -- FOLDER`, and gives an exit code. */
export async function runFuseHelper(args: string[]): Promise<number> {
  const { values, positionals } = parseArgs({
    args,
    options: { options: { type: "string", short: "o", default: "" } },
    allowPositionals: true,
  });
  const asked = values.options.split(",");
  const name = asked.find((option) => option.startsWith("fsname="))?.slice("fsname=".length) ?? "rclone";
  const options = [...FIXED_OPTIONS, ...asked.filter((option) => !/^(fsname|subtype)=/.test(option))];
  const device = openSync("/dev/fuse", "r+");
  const flags = ["--internal-only", "--no-canonicalize", "-t", "fuse.rclone", "-o", options.join(",")];
  const { status } = spawnSync("mount", [...flags, "--", name, ...positionals], {
    stdio: ["ignore", "ignore", "inherit", device],
  });
  if (status !== 0) return 1;
  await handOver(device);
  return 0;
}

/** Node.js sends a descriptor only as a socket's handle, and has no public way to make one of a device. */
function handOver(descriptor: number): Promise<void> {
  const internals = process as unknown as {
    binding(name: string): { Pipe: new (type: number) => PipeHandle };
    send(message: string, handle: PipeHandle, done: (error: Error | null) => void): void;
  };
  const handle = new (internals.binding("pipe_wrap").Pipe)(0);
  handle.open(descriptor);
  handle.setBlocking(true);
  return new Promise((resolve, reject) => {
    internals.send("", handle, (error) => (error ? reject(error) : resolve()));
  });
}
