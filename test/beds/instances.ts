// Real sshd hosts for a cloud's stand-in to back its instances with. Call `instanceHosts()` in a test, then:
//
//   const host = hosts.add({ bootScript, metadata });   at create. `await host.ready` before calling it running
//   host.ip                                             set once it is ready; serves as both of its addresses
//   await host.stop() / host.start() / host.reboot() / host.destroy()    these take turns, and can be repeated
//
// `bootScript` runs as root before sshd starts, at the first boot, or at each with `everyBoot`. `metadata` is an
// HTTP handler, `(request, response)`, that the host finds at 169.254.169.254: an address on its own loopback, so
// nothing sent there leaves the host. Give the stand-in's API `serve(handler)`, which both sides can reach.
// Whatever is left is destroyed when the test ends, after the user's own clean-up if this is called first.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { quote } from "../../src/base/shell.ts";
import { bed, CLIENT_IP } from "./bed.ts";

const METADATA_ADDRESS = "169.254.169.254";

/** Its URL. */
export async function serve(handler) {
  const server = createServer(handler);
  // On a busy machine, the default of 5 s can close a connection just as it is used again.
  server.keepAliveTimeout = 300_000;
  await once(server.listen(0, CLIENT_IP), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://${CLIENT_IP}:${server.address().port}`;
}

export function instanceHosts() {
  const all = [];
  onTestFinished(() => Promise.all(all.map((host) => host.destroy())));
  return {
    all,
    add(options) {
      all.push(instanceHost(options));
      return all.at(-1);
    },
  };
}

function instanceHost({ bootScript, everyBoot = false, metadata = undefined }) {
  const name = `i${randomBytes(4).toString("hex")}`;
  const asRoot = (script) => bed("exec", name, "bash", "-c", script);
  let metadataServer;
  let state = "off";
  let last = Promise.resolve();
  const inTurn = (work) => {
    last = last.catch(() => {}).then(() => state !== "destroyed" && work());
    return last;
  };

  async function boot() {
    if (state === "on") return;
    await bed("start", name);
    await asRoot(`ip address add ${METADATA_ADDRESS}/32 dev lo`);
    if (metadata) metadataServer = await listenInside(name, metadata);
    state = "on";
  }

  async function halt(verb) {
    metadataServer?.close();
    metadataServer = undefined;
    await bed(verb, name);
    state = verb === "preempt" ? "destroyed" : "off";
  }

  const host = {
    name,
    ip: undefined,
    asRoot,
    ready: inTurn(async () => {
      const ip = await bed("create", name);
      const atBoot = `#!/bin/sh\n/var/boot-script\n${everyBoot ? "" : "echo '#!/bin/sh' >/var/boot-script\n"}`;
      await asRoot(`printf %s ${quote(bootScript)} >/var/boot-script; printf %s ${quote(atBoot)} >/etc/rc.local
        chmod 700 /var/boot-script /etc/rc.local`);
      await halt("crash");
      await boot();
      host.ip = ip;
    }),
    start: () => inTurn(boot),
    stop: () => inTurn(() => halt("stop")),
    reboot: () => inTurn(() => halt("stop").then(boot)),
    destroy: () => inTurn(() => halt("preempt")),
  };
  return host;
}

/** A socket stays in the network namespace where it was made, so a child makes it there and hands it over. */
async function listenInside(name, handler) {
  const [pid] = readFileSync(join(process.env.ALOFT_HOSTS_DIR, "hosts", name, "init.pid"), "utf8").split(" ");
  const program = `const server = require("net").createServer().listen(80, "${METADATA_ADDRESS}", () =>
    process.send("", server, () => process.exit()))`;
  const child = spawn("nsenter", [`--net=/proc/${pid}/ns/net`, process.execPath, "-e", program], {
    stdio: ["ignore", "inherit", "inherit", "ipc"],
  });
  const [, listener] = await once(child, "message");
  const server = createServer(handler).listen(listener);
  return { close: () => server.close().closeAllConnections() };
}
