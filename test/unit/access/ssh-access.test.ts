import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { nodeAlias } from "../../../src/protocol/ssh-alias.ts";
import { SshAccess } from "../../../src/server/ssh/access.ts";
import { scratch, writeFiles } from "../../support/scratch.ts";

const cluster = (name, nodes = 1) => ({ name, nodes, nameOnCloud: `${name}-1a2b` });
const modeOf = (path) => fs.statSync(path).mode & 0o777;

function installation(files = {}, name = "aloft") {
  const home = scratch(files);
  const folder = join(home, name, "ssh");
  const userConfig = join(home, ".ssh/config");
  const access = new SshAccess({ folder, userConfig, proxyCommand: (name, node) => ["to", name, `${node}`] });
  const write = (clusters, options = {}) =>
    access.writeAliases(clusters, { include: true, reservedNames: [], ...options }).warnings;
  /** What the real OpenSSH makes of a host name. */
  const settings = (host, config = userConfig) => {
    const lines = execFileSync("ssh", ["-G", "-F", config, host], { encoding: "utf8", stdio: "pipe" });
    return Object.fromEntries(lines.split("\n").map((line) => line.split(/ (.*)/)));
  };
  return { home, folder, userConfig, access, write, settings, generated: join(folder, "config") };
}

describe("keys", () => {
  test("are private, made once, and valid for ssh-keygen", async () => {
    const { access, folder } = installation();
    const credentials = await access.credentials();
    const publicKey = (name) =>
      execFileSync("ssh-keygen", ["-y", "-f", join(folder, name)], { encoding: "utf8" });
    expect(publicKey("client_key")).toBe(`${credentials.authorizedKey} aloft\n`);
    expect(fs.readFileSync(join(folder, "known_hosts"), "utf8")).toContain(
      publicKey("host_key").split(" ")[1],
    );
    expect(publicKey("host_key")).not.toBe(publicKey("client_key"));
    expect(["client_key", "host_key"].map((name) => modeOf(join(folder, name)))).toEqual([0o600, 0o600]);
    expect(await access.credentials()).toEqual(credentials);
  });

  test("that are damaged are named", () => {
    const { access } = installation({ "aloft/ssh/host_key": "nonsense" });
    expect(() => access.credentials()).toThrow(/host_key is damaged/);
  });
});

describe("aliases", () => {
  test("lead to each node, whatever the user's `Host *` says, and leave other hosts alone", () => {
    const { write, settings } = installation({
      ".ssh/config": `Port 2200\nHost *\n ProxyJump jump\n ControlMaster auto\n ControlPath /x/%h
        RemoteCommand tmux\n StrictHostKeyChecking no\n UserKnownHostsFile /dev/null\n`,
    });
    expect(write([cluster("My.c_1", 2)])).toEqual([]);
    const head = settings("My.c_1");
    expect(head).toMatchObject({
      proxycommand: "to My.c_1 0",
      stricthostkeychecking: "true",
      identitiesonly: "yes",
      controlmaster: "false",
      setenv: "SKY_CLUSTER_NAME=My.c_1-1a2b",
      userknownhostsfile: expect.stringMatching(/ssh\/known_hosts$/),
    });
    expect([head.proxyjump, head.controlpath, head.remotecommand]).toEqual([undefined, undefined, undefined]);
    expect(settings("My.c_1-worker1").proxycommand).toBe("to My.c_1 1");
    expect(settings(nodeAlias("My.c_1", 1)).proxycommand).toBe("to My.c_1 1");
    expect(settings("other")).toMatchObject({ proxyjump: "jump", port: "2200", identitiesonly: "no" });
  });

  test("follow the list of clusters, and are not rewritten when it is the same", () => {
    const { write, settings, generated } = installation();
    const clusters = Array.from({ length: 1000 }, (_, index) => cluster(`c${index}`));
    write(clusters);
    const { ino } = fs.statSync(generated);
    write(clusters);
    expect(fs.statSync(generated).ino).toBe(ino);
    expect(settings("c999").proxycommand).toBe("to c999 0");
    write([]);
    expect(settings("c999").proxycommand).toBeUndefined();
  });

  test("never take a name that means another host", () => {
    const { write, settings, generated } = installation({
      ".ssh/config": 'Include conf.d/*.conf ~/more\nHOST=one "two" # free\nHost f*\n',
      ".ssh/conf.d/a.conf": "Include config\r\n\thost three\r\n",
      more: "Host four",
    });
    const names = ["one", "two", "three", "four", "pool", "localhost"];
    const clusters = [...names, "free"].map((name) => cluster(name));
    const warnings = write(clusters, { reservedNames: ["pool"] });
    expect(warnings).toEqual(names.map((name) => expect.stringContaining(`\`ssh ${nodeAlias(name, 0)}\``)));
    for (const name of names) {
      expect(settings(name, generated).proxycommand).toBeUndefined();
      expect(settings(nodeAlias(name, 0), generated).proxycommand).toBe(`to ${name} 0`);
    }
    expect(write(clusters, { reservedNames: ["pool"] })).toEqual(warnings);
  });

  test("that clash go to the cluster of that name, and a pattern is no name", () => {
    const { write, settings } = installation();
    expect(write([cluster("a", 2), cluster("a-worker1"), cluster("*")])).toHaveLength(2);
    expect(settings("a-worker1").proxycommand).toBe("to a-worker1 0");
    expect(settings("other").proxycommand).toBeUndefined();
  });
});

describe("the user's config", () => {
  test.each(["plain", "a b", "50%d", `it's "so"`, "x[1]*(y)", "a#b", "a\\b"])("includes %s once", (name) => {
    const { write, settings, userConfig } = installation({}, name);
    expect([...write([cluster("c")]), ...write([cluster("c")])]).toEqual([]);
    expect(fs.readFileSync(userConfig, "utf8")).toMatch(/^Include .*\n$/);
    expect(modeOf(userConfig)).toBe(0o600);
    expect(settings("c").proxycommand).toBe("to c 0");
  });

  test("keeps its bytes, its mode and its link", () => {
    const content = Buffer.from("# caf\xe9\r\nHost x", "latin1");
    const { write, home, userConfig, generated } = installation({ dotfile: content, ".ssh/other": "" });
    fs.chmodSync(join(home, "dotfile"), 0o640);
    fs.symlinkSync("../dotfile", userConfig);
    write([]);
    expect(fs.readFileSync(userConfig)).toEqual(
      Buffer.concat([Buffer.from(`Include "${generated}"\n`), content]),
    );
    expect([fs.readlinkSync(userConfig), modeOf(userConfig)]).toEqual(["../dotfile", 0o640]);
  });

  test("is left alone when not asked for, or when it has the line in the user's own spelling", () => {
    const { write, home, userConfig } = installation();
    write([cluster("c")], { include: false });
    expect(fs.existsSync(userConfig)).toBe(false);
    writeFiles(home, { ".ssh/config": "include ~/aloft/ssh/config" });
    expect(write([cluster("c")])).toEqual([]);
    expect(fs.readFileSync(userConfig, "utf8")).toBe("include ~/aloft/ssh/config");
  });

  test("gives a warning with the line to add when it is read-only", () => {
    const { write, userConfig, generated, settings } = installation({ ".ssh/config": "Host x\n" });
    fs.chmodSync(userConfig, 0o400);
    expect(write([cluster("c")])).toEqual([expect.stringContaining(`Include "${generated}"`)]);
    expect(fs.readFileSync(userConfig, "utf8")).toBe("Host x\n");
    expect(settings("c", generated).proxycommand).toBe("to c 0");
  });
});
