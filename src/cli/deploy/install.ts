// Puts a build on the node and starts its server. The state, in the server's home, is never touched.
import { randomBytes } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { parseDocument } from "yaml";
import { BUILD, type Build, isNewer } from "../../base/build.ts";
import { homeLayout } from "../../base/home.ts";
import { hostedLayout } from "../../base/hosted-server.ts";
import { hostAndPort } from "../../base/ports.ts";
import { quote, quoteAll } from "../../base/shell.ts";
import { DEFAULT_PORT } from "../../protocol/deployment.ts";
import { failure } from "../../protocol/failure.ts";
import { makeCertificate, stillServes } from "./certificate.ts";
import { type NodeShell, ON_NODE } from "./node-shell.ts";
import type { Packager } from "./package.ts";

const SETTINGS = homeLayout(ON_NODE.home).serverSettings;

/** Text by its path below the node's home folder. */
export type Files = Record<string, string>;

export interface Found {
  /** The node's home folder. */
  folder: string;
  /** As libsql names its builds. */
  target: string;
  build: Build | undefined;
  /** By file name. */
  certificates: Record<string, string>;
  settings: string;
  /** The `--address` that was last given. */
  address: string;
}

export async function lookAtNode(shell: NodeShell): Promise<Found> {
  const paths = {
    build: join(ON_NODE.current, "dist", "build.json"),
    settings: SETTINGS,
    address: ON_NODE.address,
  };
  const program = `const fs = require("fs");
    const read = ([name, path]) => [name, fs.existsSync(path) ? fs.readFileSync(path, "utf8") : ""];
    const libc = process.report.getReport().header.glibcVersionRuntime ? "-gnu" : "-musl";
    const target = process.platform + "-" + process.arch + (process.platform === "linux" ? libc : "");
    const files = Object.fromEntries(Object.entries(${JSON.stringify(paths)}).map(read));
    const store = ${JSON.stringify(ON_NODE.certificates)};
    const names = fs.existsSync(store) ? fs.readdirSync(store).filter((name) => name.endsWith(".pem")) : [];
    const certificates = Object.fromEntries(names.map((name) => read([name, store + "/" + name])));
    console.log(JSON.stringify({ ...files, certificates, target, folder: process.cwd() }));`;
  const found = JSON.parse(await shell.run("Looking at the machine", `${ON_NODE.node} -`, program));
  const build: Build | undefined = found.build ? JSON.parse(found.build) : undefined;
  if (build && isNewer(build, BUILD)) {
    throw failure(
      "conflict",
      `The deployed server, ${build.version} (${build.id}), is newer than this Aloft.`,
      {
        next: "Upgrade Aloft here first: an older server may not be able to read the newer one's state.",
      },
    );
  }
  return { ...found, build };
}

/** Unpacks the build beside the running one, and proves that it can run there. Gives its folder's name. */
export async function sendBuild(shell: NodeShell, packager: Packager, { target }: Found): Promise<string> {
  const name = `${BUILD.id}-${randomBytes(4).toString("hex")}`;
  const folder = join(ON_NODE.builds, name);
  const unpack = `mkdir -p ${folder} && tar -xzf - --no-same-owner -C ${folder}`;
  const attempt = `${ON_NODE.node} -e ${quote(`require("./${folder}/node_modules/libsql")`)}`;
  await shell.run("Unpacking Aloft", `${unpack} && ${attempt}`, await packager.pack(target));
  return name;
}

export interface Listener {
  endpoint: string;
  /** Undefined where an admin has given the server a certificate of their own. */
  certificate: string | undefined;
  /** Whether logins that pin the last certificate will stop working. */
  isChanged: boolean;
  files: Files;
}

/** Whatever else an admin has written in server.yaml stays. */
export function planListener(found: Found, host: string, wantedPort: number | undefined): Listener {
  const settings = parseDocument(found.settings);
  if (settings.errors.length > 0) {
    throw failure("invalid_request", `The server's ~/${SETTINGS} is not valid YAML.`, {
      detail: settings.errors[0]?.message,
    });
  }
  const port = wantedPort ?? Number(settings.get("port") ?? DEFAULT_PORT);
  const endpoint = `https://${hostAndPort(host, port)}`;
  settings.set("port", port);
  settings.set("public_url", endpoint);
  const store = hostedLayout(found.folder).certificates;
  const present = settings.getIn(["tls", "cert_file"]) as string | undefined;
  if (present !== undefined && dirname(present) !== store) {
    return { endpoint, certificate: undefined, isChanged: false, files: { [SETTINGS]: String(settings) } };
  }
  const { name, certificate, files } = certificateFor(found, host, basename(present ?? ""));
  settings.set("tls", { cert_file: join(store, name), key_file: join(store, keyOf(name)) });
  const isChanged = present !== undefined && basename(present) !== name;
  return { endpoint, certificate, isChanged, files: { ...files, [SETTINGS]: String(settings) } };
}

const keyOf = (certificateName: string) => certificateName.replace(/\.pem$/, ".key");

/** Earlier ones are kept, so that going back from a mistaken address mends everyone's login. */
function certificateFor({ certificates }: Found, host: string, presentName: string) {
  for (const name of [presentName, ...Object.keys(certificates)]) {
    const certificate = certificates[name];
    if (certificate && stillServes(certificate, host)) return { name, certificate, files: {} };
  }
  const name = `${randomBytes(4).toString("hex")}.pem`;
  const { certificate, key } = makeCertificate([host, "localhost", "127.0.0.1"]);
  const place = (file: string) => join(ON_NODE.certificates, file);
  return { name, certificate, files: { [place(keyOf(name))]: key, [place(name)]: certificate } };
}

/** One file for each, so that a later deploy adds to them. */
export function variableFiles(variables: Record<string, string>): Files {
  const entries = Object.entries(variables);
  return Object.fromEntries(
    entries.map(([name, value]) => [join(ON_NODE.variables, name), `export ${name}=${quote(value)}\n`]),
  );
}

export async function activate(shell: NodeShell, found: Found, build: string, files: Files): Promise<void> {
  const { installing, current, builds, command, replaced } = ON_NODE;
  const all = Object.entries({ ...files, [command]: commandScript(found.folder) });
  const copyOf = (index: number) => join(replaced, String(index));
  const writes = all.flatMap(([path, text], index) => [
    `mkdir -p ${quote(dirname(path))}`,
    `[ ! -e ${quote(path)} ] || cp -p ${quoteAll([path, copyOf(index)])}`,
    `printf %s ${quote(text)} >${quote(`${path}.new`)}`,
    `mv ${quoteAll([`${path}.new`, path])}`,
  ]);
  const undoings = all.map(
    ([path], index) => `mv ${quoteAll([copyOf(index), path])} 2>/dev/null || rm -f ${quote(path)}`,
  );
  const fresh = join(basename(builds), build);
  await shell.script("Starting the server", [
    `touch ${installing}`,
    `trap 'rm -rf ${installing} ${replaced}' EXIT`,
    `rm -rf ${replaced}; mkdir ${replaced}`,
    ...writes,
    `chmod 700 ${command}`,
    `previous=$(readlink ${current} || true)`,
    "restart() {",
    `  ln -sfn "$1" ${current} && ${command} api stop 2>/dev/null && ${command} api start --deploy`,
    "}",
    `if ! restart ${fresh}; then`,
    '  [ -n "$previous" ] || exit 1',
    ...undoings,
    '  if restart "$previous" >/dev/null 2>&1; then echo "The server runs again as it was." >&2',
    // The earlier build refuses records that the new one has migrated.
    `  elif restart ${fresh} >/dev/null 2>&1; then echo "The new build runs, with the earlier settings." >&2`,
    '  else echo "The server is down, so no job is recovered until this is mended." >&2; fi',
    "  exit 1",
    "fi",
    // Load balancers that the last build started may still read its files.
    `for old in ${builds}/*; do`,
    `  case $(basename "$old") in ${build} | "$(basename "$previous")") ;; *) rm -rf "$old" ;; esac`,
    "done",
  ]);
}

function commandScript(folder: string): string {
  const { home, variables, node, current } = hostedLayout(folder);
  return `#!/bin/sh
for file in ${quote(variables)}/*; do [ ! -f "$file" ] || . "$file"; done
export HOME=${quote(folder)} ALOFT_HOME=${quote(home)} ALOFT_ENDPOINT=local
exec ${quoteAll([node, "--", join(current, "bin", "aloft")])} "$@"
`;
}
