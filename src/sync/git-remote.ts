import { spawn } from "node:child_process";
import { dirname, isAbsolute } from "node:path";
import { errorCode } from "../base/errors.ts";
import { quote } from "../base/shell.ts";
import { type AloftError, failure } from "../protocol/failure.ts";

export interface GitAccess {
  url: string;
  /** For HTTPS. It is offered to the repository's own host only, not to the hosts of its submodules. */
  token?: string;
  sshKeyPath?: string;
  sshAuthSock?: string;
  /** Git runs on the user's own machine, for an upload. */
  isOnClient?: boolean;
  signal?: AbortSignal;
}

/** Git is told to report progress, so silence means that it is stuck. */
const SILENCE_LIMIT_MS = 10 * 60_000;
const KEPT_ERROR_CHARACTERS = 16_000;

/** Variables that would point git at another repository, or have it log credentials. */
const MISLEADING_VARIABLE =
  /^GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|.*OBJECT_DIRECTOR.*|TRACE.*|CURL_VERBOSE|TOKEN)$|^DISPLAY$/;

const SETTINGS = [
  "core.hooksPath=/dev/null",
  "core.fsmonitor=",
  "core.autocrlf=false",
  "core.logAllRefUpdates=false",
  "gc.autoDetach=false",
  "maintenance.autoDetach=false",
  "protocol.ext.allow=never",
];

const CREDENTIAL_HELPER = `!f() { printf 'username=%s\\npassword=%s\\n' "$ALOFT_GIT_USER" "$ALOFT_GIT_PASSWORD"; }; f`;

/** Runs the user's git for one repository: never prompting, and with credentials only in its environment. */
export class GitRemote {
  /** Without credentials. */
  readonly url: string;
  private readonly signal: AbortSignal | undefined;
  private readonly isOnClient: boolean;
  private readonly settings = [...SETTINGS];
  private readonly env: NodeJS.ProcessEnv;
  private readonly secrets: string[] = [];

  constructor(access: GitAccess) {
    if (!/^[^-]/.test(access.url) || /\p{Cc}/u.test(access.url)) throw invalidUrl();
    this.signal = access.signal;
    this.isOnClient = access.isOnClient ?? false;
    this.env = environment(access);
    this.url = /^https?:\/\//i.test(access.url)
      ? this.takeCredentials(access.url, access.token)
      : access.url.replace(/^(\w[\w+.-]*:\/\/[^/:@]*):[^/]*@/, "$1@");
    if (isAbsolute(this.url) || this.url.startsWith("file://")) {
      this.settings.push("protocol.file.allow=always");
    }
  }

  /** Git's output. */
  run(folder: string, args: string[], silenceLimitMs = SILENCE_LIMIT_MS): Promise<string> {
    return new Promise((resolve, reject) => {
      if (this.signal?.aborted) return reject(fetchCancelled());
      // In a session of its own, neither git nor ssh has a terminal to prompt on.
      const child = spawn("git", [...this.settings.flatMap((setting) => ["-c", setting]), ...args], {
        cwd: folder,
        env: { ...this.env, GIT_CEILING_DIRECTORIES: dirname(folder) },
        stdio: ["ignore", "pipe", "pipe"],
        detached: true,
      });
      let output = "";
      let errors = "";
      let stoppedFor: Error | undefined;
      const stop = (reason: Error) => {
        stoppedFor ??= reason;
        killGroup(child.pid);
        child.stdout.destroy();
        child.stderr.destroy();
      };
      const cancel = () => stop(fetchCancelled());
      const silence = setTimeout(() => stop(this.explain("The connection timed out.")), silenceLimitMs);
      this.signal?.addEventListener("abort", cancel);

      child.stdout.setEncoding("utf8").on("data", (text: string) => {
        output += text;
        silence.refresh();
      });
      child.stderr.setEncoding("utf8").on("data", (text: string) => {
        errors = (errors + text).slice(-KEPT_ERROR_CHARACTERS);
        silence.refresh();
      });
      child.on("error", (error) => {
        stoppedFor ??= errorCode(error) === "ENOENT" ? gitMissing(this.isOnClient) : error;
      });
      child.on("close", (code) => {
        clearTimeout(silence);
        this.signal?.removeEventListener("abort", cancel);
        if (code === 0 && !stoppedFor) resolve(output.trim());
        else reject(stoppedFor ?? this.explain(errors));
      });
    });
  }

  private takeCredentials(address: string, token: string | undefined): string {
    if (!URL.canParse(address)) throw invalidUrl();
    const url = new URL(address);
    const user = unescapeUrlPart(url.username);
    const password = unescapeUrlPart(url.password) || token?.trim() || "";
    if (!user && !password) return address;
    if (/\p{Cc}/u.test(user + password)) {
      throw failure("invalid_request", "The git token has a line break or a control character in it.", {
        next: "Check GIT_TOKEN.",
      });
    }
    this.secrets.push(password || user);
    this.env.ALOFT_GIT_USER = user || (url.hostname === "bitbucket.org" ? "x-token-auth" : "x-access-token");
    this.env.ALOFT_GIT_PASSWORD = password;
    // The empty value drops the user's own helpers, which would save the token to disk.
    const helper = `credential.${url.origin}.helper`;
    this.settings.push(`${helper}=`, `${helper}=${CREDENTIAL_HELPER}`);
    url.username = "";
    url.password = "";
    return url.href;
  }

  private explain(errors: string): AloftError {
    const words = this.secrets
      .reduce((text, secret) => text.replaceAll(secret, "***"), errors)
      .replace(/(:\/\/)[^/\s]*@/g, "$1");
    const lines = words.split(/[\r\n]+/).filter((line) => line.trim() && !/\d+% \(|^hint:/.test(line));
    const detail = lines.slice(-6).join("\n");
    const has = (pattern: RegExp) => pattern.test(words);

    if (has(/Host key verification failed/i)) {
      return failure("auth", `The SSH host key for ${this.url} is unknown or has changed.`, {
        detail,
        next: "Connect to that host once with `ssh`, and check its key.",
      });
    }
    if (
      has(
        /Authentication failed|could not read (User|Pass)|Permission denied \(|Access denied|error: 40[13]/i,
      )
    ) {
      return failure("auth", `Access to ${this.url}, or to one of its submodules, was refused.`, {
        detail,
        next: "Check the URL. For a private repository, set GIT_TOKEN (HTTPS) or GIT_SSH_KEY_PATH (SSH).",
      });
    }
    if (
      has(
        /resolve (host|proxy)|(Failed to|Couldn't|unable to) connect|connect to host|timed out|Connection (re|cl)/i,
      )
    ) {
      return failure("unreachable", `The host of ${this.url}, or of a submodule, cannot be reached.`, {
        detail,
        next: `Check the URL, and the network of ${machineOf(this.isOnClient)}.`,
      });
    }
    if (has(/repository.* not found|not appear to be a git repository|repository.* does not exist/i)) {
      return failure("not_found", `There is no git repository at ${this.url}, or at a submodule's URL.`, {
        detail,
        next: "Check the URL. For a private repository, set GIT_TOKEN (HTTPS) or GIT_SSH_KEY_PATH (SSH).",
      });
    }
    return failure("unrecognized", `Git could not check out ${this.url}.`, {
      detail,
      next: "Check that `git clone --recurse-submodules` works with that URL.",
    });
  }
}

export function fetchCancelled(): AloftError {
  return failure("cancelled", "Fetching the git repository was cancelled.");
}

function environment({ sshKeyPath, sshAuthSock }: GitAccess): NodeJS.ProcessEnv {
  const inherited = Object.entries(process.env).filter(([name]) => !MISLEADING_VARIABLE.test(name));
  const env: NodeJS.ProcessEnv = {
    ...Object.fromEntries(inherited),
    LC_ALL: "C",
    GIT_TERMINAL_PROMPT: "0",
    GIT_ASKPASS: "",
    GIT_LFS_FORCE_PROGRESS: "1",
    GCM_INTERACTIVE: "never",
    SSH_ASKPASS_REQUIRE: "never",
  };
  if (sshAuthSock) env.SSH_AUTH_SOCK = sshAuthSock;
  if (sshKeyPath) {
    env.GIT_SSH_COMMAND = `${env.GIT_SSH_COMMAND || "ssh"} -o IdentitiesOnly=yes -i ${quote(sshKeyPath)}`;
  }
  return env;
}

function killGroup(pid: number | undefined): void {
  try {
    if (pid !== undefined) process.kill(-pid, "SIGKILL");
  } catch {
    // It has ended by itself.
  }
}

function unescapeUrlPart(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** The URL is not repeated, since it may hold a credential. */
function invalidUrl(): AloftError {
  return failure("invalid_request", "The workdir's git URL is not valid.", {
    next: "Write it like https://host/team/project.git or git@host:team/project.git.",
  });
}

function machineOf(isOnClient: boolean): string {
  return isOnClient ? "this machine" : "the machine that runs Aloft's server";
}

function gitMissing(isOnClient: boolean): AloftError {
  return failure("system", `A git workdir needs git on ${machineOf(isOnClient)}.`, {
    next: `Install git${isOnClient ? "" : ", run `aloft api stop`"}, and try again.`,
  });
}
