import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { SshAccess } from "../../../src/server/ssh/access.ts";
import { scratch, writeFiles } from "../../support/scratch.ts";
import { bundle } from "./bundle.ts";

const sftpServer = await bundle(`
  import { serveSftp } from "./agent/ssh/sftp/server.ts";
  serveSftp(process.stdin, process.stdout);
`);

const server = await bundle(`
  import { appendFileSync, readFileSync } from "node:fs";
  import { Duplex } from "node:stream";
  import { serveSsh } from "./agent/ssh/server.ts";

  // OpenSSH hangs up its ProxyCommand, which this server, on a node, would not be.
  process.on("SIGHUP", () => {});
  const { prefix, terminalsFile, ...options } = JSON.parse(readFileSync(process.argv[2], "utf8"));
  serveSsh(Duplex.from({ readable: process.stdin, writable: process.stdout }), {
    ...options,
    wrap: (argv) => [...prefix, ...argv],
    onTerminals: (open) => appendFileSync(terminalsFile, String(open)),
  });
`);

const DROP_SFTP_SERVERS =
  'for a; do shift; case $a in /*/sftp-server | sftp-server) ;; *) set -- "$@" "$a" ;; esac; done';
/** A `prefix` under which the node finds no sftp-server of OpenSSH's. */
export const WITHOUT_SFTP_SERVER = ["/bin/sh", "-c", `${DROP_SFTP_SERVERS}; exec "$@"`, "sh"];

/** A node named `c`, reached by the real OpenSSH through the generated config and the bundled server. */
export async function sshNode({ files = {}, env = {}, prefix = [], keys = {} } = {}) {
  const folder = scratch({ terminals: "" });
  const home = join(folder, "node's home");
  mkdirSync(home);
  writeFiles(home, files);
  const settings = join(folder, "settings.json");
  const terminalsFile = join(folder, "terminals");
  const access = new SshAccess({
    folder: join(folder, "100% 'odd' keys"),
    userConfig: join(folder, ".ssh/config"),
    proxyCommand: () => [process.execPath, server, settings],
  });
  access.writeAliases([{ name: "c", nodes: 1, nameOnCloud: "c-1a2b" }], { include: true, reservedNames: [] });
  const options = {
    ...access.credentials(),
    ...keys,
    home,
    prefix,
    terminalsFile,
    builtInSftp: [process.execPath, sftpServer],
  };
  writeFileSync(
    settings,
    JSON.stringify({ ...options, env: { HOME: home, PATH: process.env.PATH, ...env } }),
  );

  const config = ["-F", join(folder, ".ssh/config")];
  return {
    folder,
    home,
    config,
    ssh: (...args) => ["ssh", ...config, ...args],
    /** Every count that was reported, as digits. */
    terminals: () => readFileSync(terminalsFile, "utf8"),
  };
}
