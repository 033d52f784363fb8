// A bucket as rclone reaches it. The login is in a private folder, where a running rclone finds each new one.
import { type ChildProcess, type StdioOptions, spawn } from "node:child_process";
import { join } from "node:path";
import { text as readText } from "node:stream/consumers";
import type { Attachment } from "../../protocol/agent.ts";
import { type AloftError, failure } from "../../protocol/failure.ts";
import type { BucketAccess } from "../../protocol/storage.ts";
import { MARK_VARIABLE, signalProcess } from "../processes.ts";
import { writeEvenIfFull } from "../state-file.ts";
import { pathWithHelper } from "./fuse-helper.ts";
import { configText, MOUNTED_REMOTE, REMOTE } from "./rclone-config.ts";

const CONFIG_FILE = "rclone.conf";
export const ACCESS_FILE = "access.json";
const PROBE_TIMEOUT_MS = 45_000;
const MOVE_TIMEOUT_MS = 30 * 60_000;
const PROBE_FLAGS = ["--retries=1", "--low-level-retries=2", "--contimeout=10s"];
const KEPT_CHARACTERS = 4000;
const EXIT_NOT_FOUND = 3;

/** Whatever the keys' own term, the SDK is told to ask again in a few seconds. The second `date` is macOS's. */
const KEYS_SCRIPT = `soon=$(date -u -d '5 seconds' +%FT%TZ 2>/dev/null || date -u -v+5S +%FT%TZ)
sed "s/^{/{\\"Expiration\\":\\"$soon\\",/" keys.json
`;

interface Outcome {
  /** Undefined if it worked. */
  problem: string | undefined;
  isNotFound: boolean;
  stdout: string;
}

export class Remote {
  readonly #folder: string;
  readonly #mark: string;
  readonly #subPath: string;
  #access: BucketAccess;

  constructor(folder: string, mark: string, { access, subPath }: Pick<Attachment, "access" | "subPath">) {
    this.#folder = folder;
    this.#mark = mark;
    this.#subPath = subPath;
    this.#access = access;
  }

  get url(): string {
    return this.#access.url;
  }

  get path(): string {
    return `${REMOTE}:${this.#access.bucket}/${this.#subPath}`;
  }

  get pathToMount(): string {
    return `${MOUNTED_REMOTE}:${this.#access.bucket}/${this.#subPath}`;
  }

  /** A cache that could not be uploaded may be what has filled the disk, and a new login its only way out. */
  writeLogin(access = this.#access): void {
    const write = (name: string, text: string) => writeEvenIfFull(join(this.#folder, name), text);
    const { store } = access;
    if (store.api === "s3" && store.login.kind === "keys") {
      const { accessKeyId: AccessKeyId, secretAccessKey: SecretAccessKey, sessionToken } = store.login;
      write(
        "keys.json",
        JSON.stringify({ Version: 1, AccessKeyId, SecretAccessKey, SessionToken: sessionToken }),
      );
      write("keys.sh", KEYS_SCRIPT);
      write("aws.conf", `[profile ${REMOTE}]\ncredential_process = /bin/sh keys.sh\n`);
    }
    if (isRelayed(access)) write(ACCESS_FILE, JSON.stringify(access));
    else write(CONFIG_FILE, configText(access));
    this.#access = access;
  }

  /** As nobody's child: it outlives the agent, and Slurm's warning to a job's whole family misses it. Gives its pid. */
  async startApart(rclone: string, args: string[], log: number): Promise<number> {
    const command = ["/bin/sh", "-c", '"$@" >&2 & echo $!', "aloft", ...this.#command(rclone, args)];
    const { stdout } = this.#spawn(command, ["ignore", "pipe", log]).on("error", console.error);
    return stdout ? Number(await readText(stdout)) : 0;
  }

  #command(rclone: string, args: string[]): string[] {
    return isRelayed(this.#access)
      ? [process.execPath, process.argv[1] ?? "", "azure-relay", this.#folder, rclone, ...args]
      : [rclone, `--config=${join(this.#folder, CONFIG_FILE)}`, ...args];
  }

  #spawn([program = "", ...args]: string[], stdio: StdioOptions): ChildProcess {
    return spawn(program, args, { cwd: this.#folder, env: this.#environment(), detached: true, stdio });
  }

  /** With `isGlance`, it ends as soon as it prints anything. */
  run(rclone: string, args: string[], signal: AbortSignal, isGlance = false): Promise<Outcome> {
    const child = this.#spawn(this.#command(rclone, args), ["ignore", "pipe", "pipe"]);
    const end = () => child.pid && signalProcess(-child.pid, "SIGTERM");
    let [stdout, stderr] = ["", ""];
    child.stdout?.on("data", (chunk) => {
      stdout = (stdout + chunk).slice(-KEPT_CHARACTERS);
      if (isGlance) end();
    });
    child.stderr?.on("data", (chunk) => {
      stderr = (stderr + chunk).slice(-KEPT_CHARACTERS);
    });
    if (signal.aborted) end();
    signal.addEventListener("abort", end);
    return new Promise((resolve) => {
      child.on("error", (error) => resolve({ problem: error.message, isNotFound: false, stdout }));
      child.on("close", (code) => {
        signal.removeEventListener("abort", end);
        const said = lastLine(stderr) || (signal.aborted ? "it did not answer" : `rclone ended with ${code}`);
        const hasWorked = code === 0 || (isGlance && stdout !== "");
        resolve({ problem: hasWorked ? undefined : said, isNotFound: code === EXIT_NOT_FOUND, stdout });
      });
    });
  }

  /** rclone would mount a bucket that is missing or closed, and show an empty folder. */
  async probe(rclone: string): Promise<{ isEmpty: boolean }> {
    const timeout = AbortSignal.timeout(PROBE_TIMEOUT_MS);
    const outcome = await this.run(rclone, ["lsf", ...PROBE_FLAGS, this.path], timeout, true);
    if (outcome.problem) throw this.unreadable(outcome);
    return { isEmpty: outcome.stdout === "" };
  }

  /** Within the store. It counts as moved too if only `to` is there. */
  async move(rclone: string, from: string, to: string): Promise<"moved" | "missing" | "failed"> {
    const timeout = AbortSignal.timeout(MOVE_TIMEOUT_MS);
    const pathOf = (name: string) => `${this.path.replace(/\/$/, "")}/${name}`;
    const isThere = async (name: string) => {
      const look = await this.run(rclone, ["lsjson", "--stat", ...PROBE_FLAGS, pathOf(name)], timeout);
      return look.problem && !look.isNotFound ? undefined : /"IsDir":\s*false/.test(look.stdout);
    };
    const hasSource = await isThere(from);
    if (hasSource) {
      const args = ["moveto", "--ignore-times", ...PROBE_FLAGS, pathOf(from), pathOf(to)];
      return (await this.run(rclone, args, timeout)).problem ? "failed" : "moved";
    }
    const hasTarget = hasSource === false ? await isThere(to) : undefined;
    if (hasTarget === undefined) return "failed";
    return hasTarget ? "moved" : "missing";
  }

  unreadable({ problem, isNotFound }: Outcome): AloftError {
    const { url, expiresAt } = this.#access;
    if (isNotFound) return failure("not_found", `${url} does not exist.`, { next: "Check its name." });
    const hasExpired = expiresAt !== null && expiresAt < Date.now();
    const ending = hasExpired ? `, as its login ended at ${new Date(expiresAt).toISOString()}` : "";
    return failure(hasExpired ? "auth" : "system", `The node cannot read ${url}${ending}.`, {
      detail: problem,
      next: "Check that the node reaches the store and may use the bucket, then launch again.",
    });
  }

  /** The machine's own settings for rclone, or its own keys, must not take the place of ours. */
  #environment(): NodeJS.ProcessEnv {
    const { store } = this.#access;
    const hasKeys = store.api === "s3" && store.login.kind === "keys";
    const foreign = hasKeys ? /^(RCLONE_|AWS_(?!CA_BUNDLE$))/ : /^RCLONE_/;
    const kept = Object.entries(process.env).filter(([name]) => !foreign.test(name));
    const keys = {
      AWS_CONFIG_FILE: join(this.#folder, "aws.conf"),
      AWS_SHARED_CREDENTIALS_FILE: "/dev/null",
      AWS_EC2_METADATA_DISABLED: "true",
    };
    const own = { PATH: pathWithHelper(this.#folder), [MARK_VARIABLE]: this.#mark };
    return { ...Object.fromEntries(kept), ...(hasKeys && keys), ...own };
  }
}

function isRelayed({ store }: BucketAccess): boolean {
  return store.api === "azure" && store.login.kind === "signature";
}

function lastLine(text: string): string {
  return (text.trim().split("\n").at(-1) ?? "").replace(/^[\d/]+ [\d:]+ \w+ ?: /, "");
}
