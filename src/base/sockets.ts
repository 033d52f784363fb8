import { closeSync, constants, openSync, rmSync } from "node:fs";
import { connect, type Server, type Socket } from "node:net";
import { basename, dirname } from "node:path";
import { ifExists } from "./errors.ts";

/** macOS allows 104 bytes in a socket's address, and Linux 108. */
const MAX_ADDRESS_BYTES = 100;

/** Binding and connecting happen at once, so a long path's short address need only last for the call. */
function withShortAddress<T>(path: string, use: (address: string) => T): T {
  if (Buffer.byteLength(path) <= MAX_ADDRESS_BYTES) return use(path);
  return process.platform === "linux" ? throughDescriptor(path, use) : fromItsFolder(path, use);
}

/** Leaves the working folder alone: after `sudo -u` there may be no way back to it, and threads cannot change it. */
function throughDescriptor<T>(path: string, use: (address: string) => T): T {
  const folder = openSync(dirname(path), constants.O_RDONLY | constants.O_DIRECTORY);
  try {
    return use(`/proc/self/fd/${folder}/${basename(path)}`);
  } finally {
    closeSync(folder);
  }
}

function fromItsFolder<T>(path: string, use: (address: string) => T): T {
  const previous = ifExists(() => process.cwd()) ?? "/";
  process.chdir(dirname(path));
  try {
    return use(`./${basename(path)}`);
  } finally {
    process.chdir(previous);
  }
}

export function connectSocket(path: string): Socket {
  return withShortAddress(path, (address) => connect(address));
}

/** Resolves to undefined when nothing listens there. */
export async function tryConnect(path: string): Promise<Socket | undefined> {
  const socket = ifExists(() => connectSocket(path));
  if (!socket) return undefined;
  return new Promise((resolve) => {
    socket.once("connect", () => resolve(socket));
    socket.once("error", () => resolve(undefined));
  });
}

/** The caller holds the lock that goes with `path`, so any socket found there is a dead process's. */
export function listenOnSocket(server: Server, path: string): Promise<void> {
  rmSync(path, { force: true });
  return new Promise((resolve, reject) => {
    server.once("error", reject);
    withShortAddress(path, (address) => server.listen({ path: address, backlog: 4096 }, resolve));
  });
}
