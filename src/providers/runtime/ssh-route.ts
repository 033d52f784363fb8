// How the user's OpenSSH is called: with their config, under the few settings that Aloft cannot do without.
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, lstatSync, mkdirSync } from "node:fs";
import { homedir, tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { writeAtomically } from "../../base/files.ts";
import { homeLayout } from "../../base/home.ts";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import { exitOf, lastLine, ONE_MACHINE } from "./channel.ts";

/** A socket's path may have 104 bytes, and ssh adds 17 to it at first. */
const MAX_TMPDIR_LENGTH = 40;
const DEFAULT_KEYS = ["id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"];
const DEFAULT_CONNECT_TIMEOUT_SECONDS = 10;
const READ_CONFIG_TIMEOUT_MS = 60_000;

/** What a user's config may say that would break a byte stream, or lend the host more than it needs. */
const STREAM_OPTIONS = {
  requesttty: "no",
  remotecommand: "none",
  clearallforwardings: "yes",
  forwardagent: "no",
  forwardx11: "no",
  permitlocalcommand: "no",
  tunnel: "no",
  sessiontype: "default",
  stdinnull: "no",
  forkafterauthentication: "no",
};

export interface Target {
  address: string;
  user: string | null;
  port: number | null;
  identityFiles: string[];
  /** Set for a jump host: the jump hosts before it. */
  after?: string[];
  /** A file of SSH settings that comes before the user's own. */
  configFile?: string | undefined;
  /** As for `-o`. They beat the user's config. */
  options?: Record<string, string>;
}

export interface Route {
  target: Target;
  /** Everything for `ssh` but the sharing of connections, the address and the command. */
  args: string[];
  /** Where the shared connection listens. It changes with any setting. */
  controlPath: string;
  /** As the config resolves them. */
  hostname: string;
  user: string;
  knownHostsName: string;
  knownHostsFile: string;
  /** Each as `[user@]host[:port]`, nearest first. */
  jumps: string[];
  hasProxyCommand: boolean;
}

export interface SshSettings {
  /** ALOFT_HOME. */
  home: string;
  connectTimeoutSeconds: number;
}

export function sshSettings(home: string, config: Config): SshSettings {
  const seconds = config.provision?.ssh_timeout ?? DEFAULT_CONNECT_TIMEOUT_SECONDS;
  return { home, connectTimeoutSeconds: Math.max(1, Math.ceil(seconds)) };
}

/** With no terminal and no askpass, nothing can prompt: not even an ssh that a ProxyCommand starts. */
export function spawnSsh(args: string[], timeoutMs?: number) {
  const env = { ...process.env, SSH_ASKPASS_REQUIRE: "never" };
  return spawn("ssh", args, { env, cwd: "/", detached: true, timeout: timeoutMs, killSignal: "SIGKILL" });
}

/** The flags that a person would type to log in the same way. */
export function loginFlags({ user, port, identityFiles, after = [], options = {} }: Target): string[] {
  return [
    ...identityFiles.flatMap((file) => ["-i", file]),
    ...Object.entries(options).flatMap(([name, value]) => ["-o", `${name}=${value}`]),
    ...(after.length > 0 ? ["-J", after.join(",")] : []),
    ...(port === null ? [] : ["-p", `${port}`]),
    ...(user === null ? [] : ["-l", user]),
  ];
}

export async function resolveRoute(target: Target, settings: SshSettings): Promise<Route> {
  const folder = privateFolder();
  const login = ["-F", configFile(folder, settings, target), ...loginFlags(target)];
  const printed = await printConfig(login, target.address);
  const value = (name: string) => new RegExp(`^${name} (.*)$`, "m").exec(printed)?.[1];

  // An ssh that does not print an option is too old to know it.
  const options = Object.entries(STREAM_OPTIONS).filter(([name]) => value(name) !== undefined);
  if (target.identityFiles.length > 0) options.push(["identitiesonly", "yes"]);
  if (value("stricthostkeychecking") === "false") options.push(["stricthostkeychecking", "accept-new"]);
  let knownHostsFile = value("userknownhostsfile")?.split(/ (?=[/~])/)[0] ?? "none";
  if (knownHostsFile === "/dev/null" || knownHostsFile === "none") {
    // A key that is never remembered is never checked.
    mkdirSync(homeLayout(settings.home).ssh, { recursive: true, mode: 0o700 });
    knownHostsFile = join(homeLayout(settings.home).ssh, "pool_known_hosts");
    options.push(["userknownhostsfile", configPath(knownHostsFile)]);
  }

  const hostname = value("hostname") ?? target.address;
  const port = value("port") ?? "22";
  return {
    target,
    args: [...login, ...options.flatMap(([name, setting]) => ["-o", `${name}=${setting}`])],
    controlPath: join(folder, digest(settings.home + printed)),
    hostname,
    user: value("user") ?? "",
    knownHostsName: value("hostkeyalias") ?? (port === "22" ? hostname : `[${hostname}]:${port}`),
    knownHostsFile,
    jumps: value("proxyjump")?.split(",") ?? [],
    hasProxyCommand: value("proxycommand") !== undefined,
  };
}

/** The account to log in to. A `User` that the config sets for this very host beats the target's. */
export async function effectiveUser(target: Target, settings: SshSettings): Promise<string | null> {
  const config = ["-F", configFile(privateFolder(), settings, target)];
  const userOf = async (address: string) => /^user (.*)$/m.exec(await printConfig(config, address))?.[1];
  const own = await userOf(target.address);
  const isGeneral =
    target.user !== null && (own === target.user || own === (await userOf("any-host.invalid")));
  return isGeneral ? target.user : (own ?? null);
}

/** The jump host that connects to the route's target, if there is one. */
export function lastJump({ jumps, target }: Route): Target | undefined {
  const parts = /^(?:ssh:\/\/)?(?:(.*)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?$/.exec(jumps.at(-1) ?? "");
  const address = parts?.[2] ?? parts?.[3];
  if (!parts || !address) return undefined;
  const port = parts[4] ? Number(parts[4]) : null;
  const after = jumps.slice(0, -1);
  return { address, user: parts[1] ?? null, port, identityFiles: [], after, configFile: target.configFile };
}

async function printConfig(login: string[], address: string): Promise<string> {
  const ssh = spawnSsh(["-G", "-T", ...login, "--", address], READ_CONFIG_TIMEOUT_MS);
  const [{ code, stderr }, printed] = await Promise.all([exitOf(ssh), text(ssh.stdout).catch(() => "")]);
  if (code === 0) return printed;
  if (ssh.pid === undefined) {
    throw failure("system", "The `ssh` program could not be started on this machine.", {
      detail: lastLine(stderr),
      next: "Install the OpenSSH client, then run `aloft api stop` and try again.",
      scope: WHOLE_CLOUD,
    });
  }
  throw failure("invalid_request", `OpenSSH does not accept its config for ${address}.`, {
    detail: lastLine(stderr.replace(/^.*terminating, \d+ bad configuration options\s*$/gm, "")),
    next: `Run \`ssh -G ${address}\`, and fix what it reports.`,
    scope: ONE_MACHINE,
  });
}

/** Settings go in a file because jump hosts inherit `-F` and no other flag. The first value given wins. */
function configFile(folder: string, { connectTimeoutSeconds }: SshSettings, target: Target): string {
  const userFolder = join(homedir(), ".ssh");
  const lines = [
    "BatchMode yes",
    "LogLevel INFO",
    `ConnectTimeout ${connectTimeoutSeconds}`,
    "ConnectionAttempts 1",
    "ServerAliveInterval 5",
    "ServerAliveCountMax 2",
    ...(target.configFile ? [include(target.configFile)] : []),
    include(join(userFolder, "config")),
    ...(homedir() === accountHome() ? ["Include /etc/ssh/ssh_config"] : defaultsIn(userFolder)),
    "StrictHostKeyChecking accept-new",
  ];
  const content = `${lines.join("\n")}\n`;
  const file = join(folder, `${digest(content)}.conf`);
  if (!existsSync(file)) writeAtomically(file, content);
  return file;
}

/** OpenSSH ignores $HOME, and would use the keys and known hosts of the account's own home. */
function defaultsIn(userFolder: string): string[] {
  mkdirSync(userFolder, { recursive: true, mode: 0o700 });
  const keys = DEFAULT_KEYS.map((name) => join(userFolder, name)).filter((key) => existsSync(key));
  return [
    `UserKnownHostsFile ${configPath(join(userFolder, "known_hosts"))}`,
    ...(keys.length > 0 ? keys.map(configPath) : ["none"]).map((key) => `IdentityFile ${key}`),
  ];
}

function accountHome(): string | undefined {
  try {
    return userInfo().homedir;
  } catch {
    return undefined; // A container may run under a number that has no account.
  }
}

const include = (path: string) => `Include "${path.replace(/["\\]/g, "\\$&")}"`;
export const configPath = (path: string) => `"${path.replace(/["\\]/g, "\\$&").replaceAll("%", "%%")}"`;
const digest = (content: string) => createHash("sha256").update(content).digest("hex").slice(0, 16);

/** Short enough for sockets, and plain enough for the shell through which ssh starts a jump. */
function privateFolder(): string {
  const isUsable = tmpdir().length <= MAX_TMPDIR_LENGTH && /^[\w/.-]+$/.test(tmpdir());
  const uid = process.getuid?.();
  const folder = join(isUsable ? tmpdir() : "/tmp", `aloft-ssh-${uid}`);
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const found = lstatSync(folder);
  if (found.isDirectory() && found.uid === uid && (found.mode & 0o077) === 0) return folder;
  throw failure("system", `${folder} is not private to you, so SSH connections cannot be kept there.`, {
    next: "Remove it, or set TMPDIR to another folder and run `aloft api stop`.",
    scope: WHOLE_CLOUD,
  });
}
