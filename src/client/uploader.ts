// Finds a task's files on this machine and sends them. Reach it only through `uploads.ts`.
// The task is parsed here, so that a server has no say in which files leave.
import { createHash, randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { errorCode, errorMessage, ifExists } from "../base/errors.ts";
import { aloftHome, homeLayout } from "../base/home.ts";
import { tryLock } from "../base/lock.ts";
import { failure, isFailure } from "../protocol/failure.ts";
import type { TaskSubmission, UploadedSource } from "../protocol/submission.ts";
import { checkOutRepository, headCommit } from "../sync/git.ts";
import { type SendOptions, sendTree } from "../sync/send.ts";
import { loadTaskFile } from "../task/load.ts";
import { assertUsable, type Source, sourcesOf, withWorkdirOnly } from "../task/sources.ts";
import type { Service, Workdir } from "../task/types.ts";
import type { Purpose, TaskBody, UploadLink, UploadOptions } from "./uploads.ts";

const ATTEMPTS = 4;
const RETRY_MS = 500;
const LOCK_POLL_MS = 100;
const CUT = ["ECONNRESET", "EPIPE", "ETIMEDOUT", "ERR_STREAM_PREMATURE_CLOSE"];

type Repository = Extract<Workdir, { kind: "git" }>;

export async function uploadFiles(
  link: UploadLink,
  purpose: Purpose,
  body: TaskBody,
  options: UploadOptions,
): Promise<{ task: TaskSubmission; warnings: string[] }> {
  const task: TaskSubmission = { ...body.task, home: body.task.home ?? homedir() };
  if (purpose === "plan") return { task, warnings: [] };

  const serving = purpose === "service" || purpose === "service-preview";
  const loaded = loadTaskFile(task, { serving }).tasks;
  const tasks = purpose === "exec" ? loaded.map(withWorkdirOnly) : loaded;
  const uploader = new Uploader(link, options);
  for (const source of tasks.flatMap(sourcesOf)) uploader.check(source);
  const tls = serving ? tasks[0]?.service?.tls : null;
  if (tls) task.tls = uploader.readTls(tls);
  if (purpose === "preview" || purpose === "service-preview") return { task, warnings: [] };

  const uploads: UploadedSource[] = [];
  for (const one of tasks) {
    for (const { use, source } of sourcesOf(one)) {
      if (uploads.some((sent) => sent.use === use && sent.source === source)) continue;
      // TLS ends at the balancer, so its key has no business on a replica.
      const withheld = tls && (use === "workdir" || use === "git") ? [tls.keyFile] : [];
      const sent =
        use === "git" && one.workdir?.kind === "git"
          ? await uploader.sendRepository(one.workdir, body.git)
          : await uploader.sendPath(use, source, withheld);
      uploads.push({ use, source, ...sent });
    }
  }
  return { task: { ...task, uploads }, warnings: uploader.warnings };
}

class Uploader {
  readonly warnings: string[] = [];
  readonly #link: UploadLink;
  readonly #options: UploadOptions;
  /** Real paths. They hold the user's tokens. */
  readonly #homes: string[];

  constructor(link: UploadLink, options: UploadOptions) {
    this.#link = link;
    this.#options = options;
    this.#homes = [link.home, aloftHome()].flatMap((home) => ifExists(() => realpathSync.native(home)) ?? []);
  }

  check(source: Source): void {
    if (source.use === "git") return;
    const stats = ifExists(() => statSync(source.source));
    assertUsable(source, stats ? (stats.isDirectory() ? "folder" : "file") : "nothing");
    this.#refuseOwnHome(source.source);
  }

  readTls({ keyFile, certFile }: NonNullable<Service["tls"]>): TaskSubmission["tls"] {
    try {
      for (const path of [keyFile, certFile]) this.#refuseOwnHome(path);
      return { key: readFileSync(keyFile, "utf8"), cert: readFileSync(certFile, "utf8") };
    } catch (error) {
      throw failure("invalid_request", "The key and certificate of `service.tls` cannot be used.", {
        detail: errorMessage(error),
        next: "Give a matching pair of PEM files, with no passphrase.",
      });
    }
  }

  async sendPath(use: Source["use"], path: string, withheld: string[]) {
    const exclude = [...this.#homes, ...withheld, ...(use === "bucket" ? [join(path, ".git")] : [])];
    const commit = use === "workdir" ? headCommit(path) : null;
    const id = await this.#send(`${use} ${path}`, path, { source: path, ignoreRules: true, exclude });
    return { id, commit: commit ?? undefined };
  }

  async sendRepository({ url, ref }: Repository, git: TaskBody["git"]) {
    const { signal, onProgress } = this.#options;
    onProgress?.({ type: "progress", message: "Fetching the repository", bytes: 0, total_bytes: 0 });
    const cacheFolder = join(homeLayout(this.#link.home).cache, "git-uploads", digest(url));
    mkdirSync(cacheFolder, { recursive: true, mode: 0o700 });
    const unlock = await lock(join(cacheFolder, "lock"), signal);
    try {
      const access = { token: git?.token, sshKeyPath: git?.ssh_key_path, isOnClient: true, signal };
      const { path, commit, envs, release } = await checkOutRepository({ url, ref, cacheFolder, ...access });
      const sending = this.#send(`git ${envs.GIT_URL}`, "the repository", {
        source: path,
        ignoreRules: false,
      });
      return { id: await sending.finally(release), commit, envs };
    } finally {
      unlock();
    }
  }

  /** Gives the upload's id. The server builds on what it has under the same `key`, a cut upload included. */
  async #send(key: string, title: string, transfer: SendOptions): Promise<string> {
    const { signal, onProgress } = this.#options;
    const report: SendOptions["onProgress"] = ({ bytes, totalBytes }) =>
      onProgress?.({ type: "progress", message: `Uploading ${title}`, bytes, total_bytes: totalBytes });
    for (let attempt = 1; ; attempt++) {
      const id = `${digest(key)}-${randomBytes(12).toString("hex")}`;
      const stream = await this.#link.tunnel({ method: "GET", path: `/api/uploads/${id}`, signal });
      try {
        const { warnings } = await sendTree(stream, { ...transfer, signal, onProgress: report });
        this.warnings.push(...warnings);
        return id;
      } catch (error) {
        if (!isFailure(error, "unreachable") && !CUT.includes(errorCode(error) ?? "")) throw error;
        if (attempt === ATTEMPTS) throw cutOff(title, error);
      } finally {
        stream.destroy();
      }
      await setTimeout(RETRY_MS * attempt, undefined, { signal });
    }
  }

  #refuseOwnHome(path: string): void {
    const real = `${realpathSync.native(path)}/`;
    if (!this.#homes.some((home) => real.startsWith(`${home}/`))) return;
    throw failure("invalid_request", `${path} is part of Aloft's own folder, which is never uploaded.`, {
      next: "Keep the task's files in another folder.",
    });
  }
}

function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 24);
}

/** Several commands may want one checkout at once. */
async function lock(folder: string, signal: AbortSignal | undefined): Promise<() => void> {
  for (;;) {
    const unlock = tryLock(folder);
    if (unlock) return unlock;
    await setTimeout(LOCK_POLL_MS, undefined, { signal });
  }
}

function cutOff(title: string, cause: unknown) {
  return failure("unreachable", `The connection to the server kept ending while uploading ${title}.`, {
    next: "Run the command again. Files that have arrived are not sent twice.",
    cause,
  });
}
