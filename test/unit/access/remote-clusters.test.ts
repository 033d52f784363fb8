import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { SshAliases } from "../../../src/server/ssh/aliases.ts";
import { scratch } from "../../support/scratch.ts";

test("a remote user's cluster takes no host name on the server, and leaves its SSH config alone", async () => {
  const [userHome, home] = [scratch(), scratch()];
  vi.stubEnv("HOME", userHome);
  onTestFinished(() => vi.unstubAllEnvs());
  const aliases = new SshAliases(home, { find: () => ({}), get: async () => ({}) }, "aloft");
  const add = (name, config) => {
    const allocation = { nodes: 1, nameOnCloud: name, offer: { cloud: "ssh" } };
    return aliases.add({ name, status: "UP", fleet: { state: "created", config, allocation } });
  };
  const hosts = () => readFileSync(join(home, "ssh", "config"), "utf8").match(/^Host .*/gm);

  await add("git.example", { remote: { isAdmin: false, powers: [], sharedStores: [] } });
  expect(hosts()).toEqual(["Host git.example.0.aloft"]);
  expect(existsSync(join(userHome, ".ssh", "config"))).toBe(false);
  await add("mine", {});
  expect(hosts()).toContain("Host mine mine.0.aloft");
  expect(existsSync(join(userHome, ".ssh", "config"))).toBe(true);
});
