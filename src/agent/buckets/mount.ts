// One bucket at one destination. rclone runs apart from the agent, so it outlasts an upgrade.
import {
  chmodSync,
  closeSync,
  existsSync,
  fstatSync,
  mkdirSync,
  openSync,
  readdirSync,
  renameSync,
  rmdirSync,
  rmSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { Limiter } from "../../base/async.ts";
import { ifExists } from "../../base/errors.ts";
import { livePid, processIdentity } from "../../base/process-identity.ts";
import { failure } from "../../protocol/failure.ts";
import { removeNodeFolder } from "../host/remove-folder.ts";
import { mountTable, unmountBucket } from "../mount-table.ts";
import { endProcesses, listProcesses } from "../processes.ts";
import type { ThisNode } from "../this-node.ts";
import { writeHelper } from "./fuse-helper.ts";
import { firstComplaint, logOf, noteDeath } from "./mount-log.ts";
import {
  BUCKET_ROLE,
  deviceName,
  digest,
  type MountRecord,
  removeRecord,
  writeRecord,
} from "./mount-record.ts";
import { assertEmpty, link, makeMountPoint, unlink } from "./places.ts";
import { assertFuse, findRclone, letsOthersIn, needsOwnHelper } from "./programs.ts";
import { fixedPart, mountFlags } from "./rclone-config.ts";
import { Remote } from "./remote.ts";
import { Strays } from "./strays.ts";
import { askRclone, cacheOf, findUnsent } from "./unsent.ts";

const MOUNT_TIMEOUT_MS = 120_000;
const END_GRACE_MS = 2000;

/** Differs if a running rclone would have to be started again. */
export const settingsOf = ({ attachment }: Pick<MountRecord, "attachment">) =>
  digest([fixedPart(attachment.access), mountFlags(attachment)]);

export class Mount {
  readonly folder: string;
  readonly strays: Strays;
  readonly #node: ThisNode;
  readonly #turns = new Limiter(1);
  #record: MountRecord;
  #isRemoved = false;

  constructor(node: ThisNode, folder: string, record: MountRecord) {
    this.#node = node;
    this.folder = folder;
    this.#record = record;
    this.strays = new Strays(folder, {
      findUnsent: () => findUnsent(folder, this.#record),
      move: async (from, to) => {
        const outcome = await this.#remote().move(await this.#rclone(), from, to);
        await askRclone(this.#record.socket, "vfs/forget");
        return outcome;
      },
    });
  }

  get record(): Readonly<MountRecord> {
    return this.#record;
  }

  /** Which rclone has the bucket mounted, if any has. */
  get uploader(): string | undefined {
    return this.#isRunning() && this.#isMounted() ? this.#record.run?.process : undefined;
  }

  get isOutdated(): boolean {
    return this.#isRunning() && this.#record.run?.settings !== settingsOf(this.#record);
  }

  /** A new login reaches a running rclone. New options wait for `restart`. */
  update(change: Partial<MountRecord>): void {
    const record = { ...this.#record, ...change };
    if (change.attachment && !this.#linkTarget()) this.#remote(record).writeLogin();
    writeRecord(this.folder, record);
    this.#record = record;
  }

  /** Resolves once the bucket is at its destination, or says why it is not. */
  ensure(): Promise<void> {
    return this.#turns.run(async () => {
      if (this.#isRemoved) return;
      const target = this.#linkTarget();
      if (target) return this.#link(target);
      if (this.uploader) return;
      const { run } = this.#record;
      if (run?.epoch === this.#node.epoch) noteDeath(this.folder);
      else if (run) ifExists(() => renameSync(logOf(this.folder), `${logOf(this.folder)}.old`));
      await this.#stop();
      await this.#start().catch(async (error) => {
        await this.#stop();
        throw error;
      });
    });
  }

  /** The cache stays, and the next rclone uploads what is in it. */
  async restart(): Promise<void> {
    await this.#turns.run(() => this.#stop());
    await this.ensure();
  }

  /** The cache goes too, so the caller has seen to it that nothing is unsent. */
  remove(): Promise<void> {
    return this.#turns.run(async () => {
      const [target, { path }] = [this.#linkTarget(), this.#record];
      if (target) unlink(path, target);
      else await this.#stop();
      this.#isRemoved = true;
      try {
        rmdirSync(path);
      } catch {
        // Whatever is there now is not ours.
      }
      removeRecord(this.folder);
      await removeNodeFolder(this.folder);
    });
  }

  /** The store's own words on why it cannot be used, if it cannot. */
  async probe(): Promise<void> {
    await this.#remote().probe(await this.#rclone());
  }

  async #link(target: string): Promise<void> {
    const { attachment, path } = this.#record;
    const { store, bucket, url } = attachment.access;
    if (store.api === "folder" && !existsSync(join(store.root, bucket))) {
      throw failure(
        "not_found",
        `${url} is the folder ${join(store.root, bucket)}, which the node does not have.`,
        {
          next: "It serves only clusters on the server's own machine. Elsewhere, give the storage a cloud's `store`.",
        },
      );
    }
    mkdirSync(target, { recursive: true });
    await link(this.#node, attachment.destination, path, target);
  }

  async #start(): Promise<void> {
    const { attachment, path, socket } = this.#record;
    assertFuse(this.#node, attachment.access.url);
    if (needsOwnHelper()) writeHelper(this.folder);
    const [rclone, remote] = [await this.#rclone(), this.#remote()];
    await remote.probe(rclone);
    const args = [
      ...["mount", remote.pathToMount, path, ...mountFlags(attachment)],
      ...((await letsOthersIn(this.#node)) ? ["--allow-other"] : []),
      `--devname=${deviceName(this.#node.manifest.id)}`,
      `--cache-dir=${cacheOf(this.folder)}`,
      // By name from its own folder, as a socket's path must be short.
      ...["--rc", `--rc-addr=unix://${dirname(socket) === this.folder ? basename(socket) : socket}`],
      "--use-json-log",
      // It then names each upload and rename.
      "--log-level=INFO",
    ];
    assertEmpty(attachment.destination, path);
    await makeMountPoint(this.#node, path);
    rmSync(socket, { force: true });

    const startedAt = performance.now();
    const log = openSync(logOf(this.folder), "a", 0o600);
    const logStart = fstatSync(log).size;
    const pid = await remote.startApart(rclone, args, log).finally(() => closeSync(log));
    const identity = processIdentity(pid) ?? "";
    this.update({ run: { process: identity, epoch: this.#node.epoch, settings: settingsOf(this.#record) } });
    while (!this.#isMounted()) {
      if (!this.#isRunning() || performance.now() - startedAt > MOUNT_TIMEOUT_MS) {
        const detail = await firstComplaint(this.folder, logStart);
        throw failure(
          "system",
          `${attachment.access.url} could not be mounted at ${attachment.destination}.`,
          {
            detail,
            next: `See ${logOf(this.folder)} on the node. If the node does not allow FUSE, use \`mode: COPY\`.`,
          },
        );
      }
      await setTimeout(20);
    }
  }

  async #stop(): Promise<void> {
    const { run, path, attachment } = this.#record;
    // It is known by its mark, since an agent may have died before it could record the process.
    const mark = this.#mark();
    await endProcesses(() => listProcesses().filter((found) => found.mark() === mark), END_GRACE_MS);
    if (this.#isMounted()) await unmountBucket(path);
    if (this.#isMounted()) {
      throw failure("system", `${attachment.destination} could not be unmounted.`, {
        next: `Run \`fusermount3 -uz ${path}\` on the node.`,
      });
    }
    closeMountPoint(path);
    if (run) this.update({ run: null });
  }

  async #rclone(): Promise<string> {
    const rclone = await findRclone(this.#node);
    if (rclone) return rclone;
    throw failure("system", "The node no longer has rclone.", {
      next: "Launch again, which brings it back.",
    });
  }

  #linkTarget(): string | undefined {
    const { access, subPath } = this.#record.attachment;
    return access.store.api === "folder" ? join(access.store.root, access.bucket, subPath) : undefined;
  }

  #isMounted(): boolean {
    const device = deviceName(this.#node.manifest.id);
    return mountTable().some(({ point, source }) => point === this.#record.path && source === device);
  }

  #isRunning = () => livePid(this.#record.run?.process ?? "") !== undefined;
  #mark = () => this.#node.mark(`${BUCKET_ROLE}/${basename(this.folder)}`);
  #remote = (record = this.#record) => new Remote(this.folder, this.#mark(), record.attachment);
}

/** While the bucket is away, a login or a hook that writes there gets an error. */
function closeMountPoint(path: string): void {
  try {
    if (readdirSync(path).length === 0) chmodSync(path, 0o555);
  } catch {
    // It has not been made yet, or is another account's.
  }
}
