import { once } from "node:events";
import { mkdirSync, readdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { listenOnSocket, tryConnect } from "../../../src/base/sockets.ts";
import { scratch } from "../../support/scratch.ts";

test.each(["linux", "darwin"])(
  "a socket whose path is too long for an address works on %s",
  async (platform) => {
    const pretence = vi.spyOn(process, "platform", "get").mockReturnValue(platform);
    onTestFinished(() => pretence.mockRestore());
    const before = process.cwd();
    const folder = join(scratch(), "x".repeat(120));
    const path = join(folder, "long.sock");
    expect(await tryConnect(path)).toBeUndefined();
    mkdirSync(folder);
    expect(await tryConnect(path)).toBeUndefined();

    const server = createServer((socket) => socket.end("hello"));
    onTestFinished(() => void server.close());
    await listenOnSocket(server, path);
    const [greeting] = await once(await tryConnect(path), "data");

    expect(String(greeting)).toBe("hello");
    expect(readdirSync(folder)).toEqual(["long.sock"]);
    expect(process.cwd()).toBe(before);
  },
);
