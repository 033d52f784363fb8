// The node's buckets: attaching them, keeping them mounted, and seeing their writes off.
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { allToEnd, Limiter, Notifier } from "../../base/async.ts";
import { ifExists } from "../../base/errors.ts";
import { makeFolderIn } from "../../base/folders.ts";
import { isWithin } from "../../base/paths.ts";
import type { Attachment, CallReply, CallRequest, UnsentWrites } from "../../protocol/agent.ts";
import { AloftError, failure, summarize, toFailure } from "../../protocol/failure.ts";
import type { BucketAccess } from "../../protocol/storage.ts";
import { inMountView } from "../incoming-files.ts";
import type { Platform } from "../platforms/platform.ts";
import type { ThisNode } from "../this-node.ts";
import { tryDownload } from "../tools/download.ts";
import { copyFromFolder, copyFromStore } from "./copy.ts";
import { Mount, settingsOf } from "./mount.ts";
import { firstLostWrite } from "./mount-log.ts";
import { BUCKET_ROLE, isWritten, mountId, readRecords } from "./mount-record.ts";
import { fetchRclone } from "./official-rclone.ts";
import { assertMountable, type Place, placeOf } from "./places.ts";
import { assertFuse, findRclone, ownRclone, RCLONE_BUILD } from "./programs.ts";
import { Remote } from "./remote.ts";
import { hurry } from "./unsent.ts";
import { assertAllSent, lostFailure, stuckFailure, unsentAfterFlush } from "./writes.ts";

const CHECK_MS = 1000;
const MAX_RETRY_MS = 60_000;
/** The metadata service gives out the same token until five minutes before its end. */
const TOKEN_TAKEOVER_MS = 4 * 60_000;
const COPY_PREFIX = "copy-";

interface Wanted extends Place {
  id: string;
  attachment: Attachment;
}

export interface Circumstances {
  hasJobs(): boolean;
  /** The machine is about to be taken away. */
  isUnderNotice(): boolean;
  ownToken: Platform["gcsToken"];
}

export class Buckets {
  readonly #node: ThisNode;
  readonly #circumstances: Circumstances;
  readonly #mounts = new Map<string, Mount>();
  readonly #copies = new Set<Remote>();
  readonly #turns = new Limiter(1);
  readonly #wake = new Notifier();
  #isClosed = false;
  #isRepairing = false;

  constructor(node: ThisNode, circumstances: Circumstances) {
    this.#node = node;
    this.#circumstances = circumstances;
    for (const { folder, record } of readRecords(node.layout)) {
      this.#mounts.set(basename(folder), new Mount(node, folder, record));
    }
  }

  get mountPoints(): string[] {
    return this.#all().map(({ record }) => record.path);
  }

  get takesWrites(): boolean {
    return this.#written().length > 0;
  }

  /** Brings mounts back after a stop, a reboot or rclone's death. */
  async keepMounted(): Promise<void> {
    for (let failures = 0; !this.#isClosed; ) {
      await this.#replaceEndingTokens();
      const isWell = await allToEnd(this.#all().map((mount) => mount.ensure())).then(
        () => true,
        (error) => {
          if (failures === 0) console.error(new Date(), summarize(toFailure(error)));
          return false;
        },
      );
      failures = isWell ? 0 : failures + 1;
      this.#repairStrays();
      if (this.#circumstances.isUnderNotice())
        await Promise.all(this.#written().map(({ record }) => hurry(record, true)));
      const timeoutMs = Math.min(CHECK_MS * 2 ** failures, MAX_RETRY_MS);
      await this.#wake.next({ timeoutMs: this.#mounts.size > 0 ? timeoutMs : undefined });
    }
  }

  /** Not only as a job ends: a checkpoint must be whole when its machine is taken away. */
  #repairStrays(): void {
    if (this.#isRepairing) return;
    this.#isRepairing = true;
    void allToEnd(this.#written().map(({ strays }) => strays.repair()))
      .catch((error) => console.error(new Date(), summarize(toFailure(error))))
      .finally(() => {
        this.#isRepairing = false;
      });
  }

  /** With the server off, nobody renews a token. By then the node's own identity has had time to spread. */
  async #replaceEndingTokens(): Promise<void> {
    const { ownToken } = this.#circumstances;
    for (const mount of this.#all()) {
      const { access } = mount.record.attachment;
      const isEnding = (access.expiresAt ?? Infinity) < Date.now() + TOKEN_TAKEOVER_MS;
      if (!ownToken || !access.isAlsoGranted || access.store.api !== "gcs" || !isEnding) continue;
      try {
        const { accessToken, expiresAt } = await ownToken();
        if (mount.record.attachment.access !== access) continue;
        const store = { ...access.store, login: { kind: "token" as const, accessToken } };
        mount.update({ attachment: { ...mount.record.attachment, access: { ...access, store, expiresAt } } });
      } catch (error) {
        console.error(new Date(), "The node's own token could not be had:", summarize(toFailure(error)));
      }
    }
  }

  /** The node is going, and what ends from now on stays ended. */
  close(): void {
    this.#isClosed = true;
  }

  /** Changes no mount, so that a launch which one node refuses leaves them all alike. */
  async prepare({
    attachments,
    mirror,
  }: CallRequest<"prepareBuckets">): Promise<CallReply<"prepareBuckets">> {
    this.#check(attachments);
    const needsRclone = attachments.some(({ access }) => access.store.api !== "folder");
    const lacksRclone = needsRclone ? await this.#getRclone(mirror) : null;
    return { lacksRclone, hasJobs: this.#circumstances.hasJobs() };
  }

  async probe({ access, mirror }: CallRequest<"probeBucket">): Promise<CallReply<"probeBucket">> {
    const lacksRclone = await this.#getRclone(mirror);
    const rclone = await findRclone(this.#node);
    const read = (program: string) =>
      this.#withRemote({ access, subPath: "" }, (remote) => remote.probe(program));
    const isReadable = rclone
      ? await read(rclone).then(
          () => true,
          () => false,
        )
      : false;
    return { lacksRclone, isReadable, hasJobs: this.#circumstances.hasJobs() };
  }

  /** Gives the build that the node lacks and could not fetch, if so. */
  async #getRclone(mirror: string | null): Promise<string | null> {
    if (await findRclone(this.#node)) return null;
    try {
      await fetchRclone({ build: RCLONE_BUILD, program: ownRclone(this.#node), mirror }, tryDownload);
      return null;
    } catch (error) {
      console.error(new Date(), summarize(toFailure(error)));
      return RCLONE_BUILD;
    }
  }

  attach(request: CallRequest<"attachBuckets">, signal: AbortSignal): Promise<CallReply<"attachBuckets">> {
    return this.#turns.run(async () => {
      const wanted = this.#check(request.attachments);
      const isKept = ([id, { record }]: [string, Mount]) =>
        wanted.some((one) => one.id === id) ||
        (request.keepOthers && !wanted.some((one) => overlap(one, record.path)));
      for (const [id, mount] of [...this.#mounts].filter((entry) => !isKept(entry)))
        await this.#detach(id, mount);

      makeFolderIn(this.#node.layout.state, this.#node.layout.buckets, { mode: 0o700 });
      for (const { attachment, inView } of wanted)
        if (inView) await inMountView(this.#node, attachment.destination);
      const isCopy = ({ attachment }: Wanted) => attachment.mode === "COPY";
      await allToEnd(
        wanted.filter((one) => !isCopy(one)).map((one) => this.#mount(one, request.patienceSeconds)),
      );
      this.#removeAbandonedCopies();
      for (const one of wanted.filter(isCopy)) await this.#copy(one, signal);
      return this.#listing();
    });
  }

  async renew(accesses: BucketAccess[]): Promise<CallReply<"renewBuckets">> {
    for (const access of accesses) {
      for (const remote of this.#copies) if (remote.url === access.url) remote.writeLogin(access);
      for (const [id, mount] of this.#mounts) {
        const attachment = { ...mount.record.attachment, access };
        if (mount.record.attachment.access.url !== access.url) continue;
        if (mountId(attachment, mount.record.path) !== id) {
          throw failure("conflict", `${access.url} is now in another store than the one that is mounted.`, {
            next: "Launch the task again.",
          });
        }
        this.#assertUndisturbed(mount, attachment);
        mount.update({ attachment });
        if (mount.isOutdated) await mount.restart();
      }
    }
    this.#wake.notify();
    return this.#listing();
  }

  /** No script starts before this has resolved. */
  async assertMounted(): Promise<void> {
    const ensure = (mount: Mount) =>
      mount.ensure().catch((error) => {
        const cause = toFailure(error);
        const message = `${mount.record.attachment.destination} is not mounted. ${cause.message}`;
        throw new AloftError({ ...cause, class: "system", code: "mount_failed", message });
      });
    // An attachment under way has its turn first, as it leaves a destination empty for a moment.
    await this.#turns.run(() => allToEnd(this.#all().map(ensure)));
  }

  /** Gives what is still unsent. A limit of 0 only looks. */
  async flush(limitSeconds: number | null): Promise<UnsentWrites[]> {
    if (this.#isClosed) return [];
    const limitMs = (limitSeconds ?? Infinity) * 1000;
    return (await Promise.all(this.#written().map((mount) => unsentAfterFlush(mount, limitMs)))).flat();
  }

  /** Whether all that was written from `since` on has reached its bucket. */
  async settle(since: number): Promise<CallReply<"settleWrites">> {
    const unsent = await this.flush(null);
    const open = unsent.filter(({ openFiles }) => openFiles > 0);
    const stuck = unsent.find(({ files }) => files > 0);
    if (stuck) return { failure: stuckFailure(stuck), open };
    for (const mount of this.#written()) {
      const detail = await firstLostWrite(mount.folder, since);
      if (detail) return { failure: lostFailure(mount.record.attachment, detail), open };
    }
    return { failure: null, open };
  }

  #check(attachments: Attachment[]): Wanted[] {
    const wanted = attachments.map((attachment) => {
      const place = placeOf(this.#node, attachment.destination);
      return { ...place, attachment, id: attachment.mode === "COPY" ? "" : mountId(attachment, place.path) };
    });
    for (const one of wanted) {
      const { destination, access, mode } = one.attachment;
      const isAround = (other: Wanted) =>
        other !== one &&
        other.attachment.mode !== "COPY" &&
        isWithin(one.inView ?? one.path, other.inView ?? other.path);
      const around = wanted.find(isAround)?.attachment.destination;
      if (around) {
        throw failure(
          "invalid_request",
          `${destination} lies in ${around}, where another bucket is mounted.`,
          {
            next: "Give each a folder of its own.",
          },
        );
      }
      const inTheWay = this.#all().filter(({ record }) => overlap(one, record.path));
      for (const mount of inTheWay) {
        this.#assertUndisturbed(mount, mount === this.#mounts.get(one.id) ? one.attachment : undefined);
      }
      if (mode === "COPY") continue;
      if (access.store.api !== "folder") assertFuse(this.#node, access.url);
      if (inTheWay.length === 0) assertMountable(this.#node, destination, one);
    }
    return wanted;
  }

  /** Jobs keep the mounts that they were submitted with. */
  #assertUndisturbed({ record }: Mount, successor: Attachment | undefined): void {
    const isSame = successor && settingsOf({ attachment: successor }) === settingsOf(record);
    if (isSame || !this.#circumstances.hasJobs()) return;
    const { destination, access } = record.attachment;
    throw failure(
      "conflict",
      `The mount of ${access.url} at ${destination} cannot change while jobs use it.`,
      {
        code: "mount_in_use",
        next: "Wait for the jobs or cancel them, or choose another destination.",
      },
    );
  }

  async #mount({ id, attachment, path, inView }: Wanted, patienceSeconds: number): Promise<void> {
    const known = this.#mounts.get(id);
    if (known) {
      // Nothing would upload from the cache of a mount that has become read-only.
      if (attachment.readOnly) await assertAllSent(known);
      known.update({ attachment, patienceSeconds });
      return known.isOutdated ? known.restart() : known.ensure();
    }
    const { layout, manifest } = this.#node;
    const folder = join(layout.buckets, id);
    makeFolderIn(layout.buckets, folder, { mode: 0o700 });
    const socket = manifest.socket ? `${manifest.socket}.${id.slice(0, 6)}` : join(folder, "rclone.sock");
    const mount = new Mount(this.#node, folder, {
      attachment,
      path,
      inView,
      patienceSeconds,
      socket,
      run: null,
    });
    mount.update({ attachment });
    try {
      await mount.ensure();
    } catch (error) {
      // No job has seen it, and it must not keep later ones from starting.
      await mount.remove();
      this.#leaveView(inView);
      throw error;
    }
    this.#mounts.set(id, mount);
    this.#wake.notify();
  }

  async #detach(id: string, mount: Mount): Promise<void> {
    await assertAllSent(mount);
    await mount.remove();
    this.#mounts.delete(id);
    this.#leaveView(mount.record.inView);
  }

  #leaveView(inView: string | null): void {
    const { settings } = this.#node;
    settings.update({ mounts: settings.current.mounts.filter((destination) => destination !== inView) });
  }

  async #copy({ attachment, path }: Wanted, signal: AbortSignal): Promise<void> {
    const order = { node: this.#node, attachment, path, mountPoints: this.mountPoints, signal };
    const { store, bucket } = attachment.access;
    if (store.api === "folder") return copyFromFolder(order, join(store.root, bucket, attachment.subPath));
    const rclone = await findRclone(this.#node);
    if (!rclone)
      throw failure("system", "The node has no rclone that runs.", { next: "Install rclone on it." });
    await this.#withRemote(attachment, (remote, folder) => copyFromStore(order, remote, rclone, folder));
  }

  async #withRemote<T>(
    target: Pick<Attachment, "access" | "subPath">,
    use: (remote: Remote, folder: string) => Promise<T>,
  ): Promise<T> {
    const { state, buckets } = this.#node.layout;
    makeFolderIn(state, buckets, { mode: 0o700 });
    const folder = mkdtempSync(join(buckets, COPY_PREFIX));
    const remote = new Remote(folder, this.#node.mark(`${BUCKET_ROLE}/copy`), target);
    this.#copies.add(remote);
    try {
      remote.writeLogin();
      return await use(remote, folder);
    } finally {
      this.#copies.delete(remote);
      rmSync(folder, { recursive: true, force: true });
    }
  }

  /** An agent that died in the middle of a copy left its login behind. */
  #removeAbandonedCopies(): void {
    const { buckets } = this.#node.layout;
    for (const name of ifExists(() => readdirSync(buckets)) ?? []) {
      if (name.startsWith(COPY_PREFIX)) rmSync(join(buckets, name), { recursive: true, force: true });
    }
  }

  #listing(): CallReply<"attachBuckets"> {
    const attachments = this.#all().map(({ record }) => record.attachment);
    const mounted = attachments.map(({ destination, access: { url, expiresAt } }) => ({
      destination,
      url,
      expiresAt,
    }));
    return { mounted };
  }

  #all = () => [...this.#mounts.values()];
  #written = () => this.#all().filter(({ record }) => isWritten(record));
}

/** A copy goes around the mounts inside it. */
function overlap({ path, attachment }: Wanted, mountPoint: string): boolean {
  return isWithin(path, mountPoint) || (attachment.mode !== "COPY" && isWithin(mountPoint, path));
}
