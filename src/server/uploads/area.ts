// One user's uploads. All that matters is on the disk, so a restarted server or another replica goes on from it.
//
//   ID/tree-RANDOM   the file or folder, which never changes once it is whole
//   ID/whole         there from then on, until its removal begins
//   ID/holders/      a file for each request that has used it, and a link to each job's or service's own folder
import {
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { Limiter } from "../../base/async.ts";
import type { Clock } from "../../base/clock.ts";
import { ifExists } from "../../base/errors.ts";
import { failure } from "../../protocol/failure.ts";
import { UPLOAD_ID } from "../../protocol/submission.ts";
import { receiveUpload, type UploadTarget } from "../../sync/receive-upload.ts";
import { measureTrees, removeUploadedTree } from "./trees.ts";

/** A request holds an upload until it ends, and a folder for as long as it exists. */
export type Holder = { requestId: string } | { folder: string };

export interface AreaWorld {
  limitGb: number;
  clock: Pick<Clock, "now" | "uuid">;
  /** Undefined if there is no such request. */
  hasEnded(requestId: string): Promise<boolean | undefined>;
}

interface Upload {
  id: string;
  isWhole: boolean;
  /** When it became whole, or else when it began. */
  at: number;
}

/** From an upload's end to the request that names it, and from there to the request's record. */
const GRACE_MS = 10 * 60_000;
const KEPT_MS = 7 * 86_400_000;
/** Another replica may have had its turn meanwhile. */
const MEASURE_GOOD_MS = 3_600_000;
const MAX_AT_ONCE = 16;
const MAX_CUT_BASES = 3;
/** For the folders around a tree. */
const UPLOAD_BYTES = 16 << 10;

const sourceOf = (id: string) => id.split("-")[0];

export class UploadArea {
  readonly #folder: string;
  readonly #world: AreaWorld;
  readonly #limitBytes: number;
  /** Measuring and removing take turns. */
  readonly #turns = new Limiter(1);
  readonly #arriving = new Set<string>();
  #connections = 0;
  #usedBytes = 0;
  #measuredAt = Number.NEGATIVE_INFINITY;

  constructor(folder: string, world: AreaWorld) {
    this.#folder = folder;
    this.#world = world;
    this.#limitBytes = world.limitGb * 2 ** 30;
  }

  /** `accept` is not called if the upload is refused outright. */
  async receive(id: string, accept: () => Promise<Duplex>): Promise<void> {
    if (this.#connections >= MAX_AT_ONCE) {
      throw failure("conflict", `You have ${MAX_AT_ONCE} uploads under way, which is the most at once.`, {
        code: "too_many_uploads",
        next: "Try again when one has ended.",
      });
    }
    let isMine = false;
    this.#connections++;
    try {
      await receiveUpload(await accept(), async () => {
        await this.#turns.run(async () => {
          await this.#measure();
          if (this.#arriving.has(id) || existsSync(this.#path(id)))
            throw failure("conflict", "An upload with that id exists already.", { next: "Use a new id." });
          this.#arriving.add(id);
          isMine = true;
        });
        return this.#begin(id);
      });
    } finally {
      this.#connections--;
      if (isMine) this.#arriving.delete(id);
    }
  }

  /** Keeps an upload for as long as the holder lasts, and gives its path. Undefined if it is not there whole. */
  hold(id: string, holder: Holder): string | undefined {
    const tree = existsSync(this.#path(id, "whole")) ? this.#treeOf(id) : undefined;
    if (!tree) return undefined;
    if ("requestId" in holder) writeFileSync(this.#path(id, "holders", holder.requestId), "");
    else symlinkSync(holder.folder, this.#path(id, "holders", this.#world.clock.uuid()));
    return tree;
  }

  /** Removes what is old, and what a later upload of the same source has replaced. */
  tidy(): Promise<void> {
    return this.#turns.run(async () => {
      const uploads = this.#list();
      const useful = new Set([...new Set(uploads.map(({ id }) => sourceOf(id)))].flatMap(basesIn(uploads)));
      for (const upload of uploads) {
        if (!useful.has(upload) || this.#ageOf(upload.at) > KEPT_MS) await this.#removeIfUnused(upload);
      }
    });
  }

  async #begin(id: string): Promise<UploadTarget> {
    await this.#charge(UPLOAD_BYTES);
    const bases = basesIn(this.#list())(sourceOf(id)).flatMap((upload) => this.#treeOf(upload.id) ?? []);
    mkdirSync(this.#path(id, "holders"), { recursive: true, mode: 0o700 });
    return {
      // The sender chooses the id, and could use it again for a tree with links where this one has folders.
      path: this.#path(id, `tree-${this.#world.clock.uuid()}`),
      bases,
      assertFits: (bytes) => {
        if (bytes > this.#limitBytes) throw this.#noRoom("These files are larger than", LEAVE_OUT);
      },
      charge: (bytes) => this.#charge(bytes),
      refund: (bytes) => {
        this.#usedBytes -= bytes;
      },
      commit: () => writeFileSync(this.#path(id, "whole"), ""),
    };
  }

  async #charge(bytes: number): Promise<void> {
    const fits = () => this.#usedBytes + bytes <= this.#limitBytes;
    if (!fits()) {
      await this.#turns.run(async () => {
        for (const upload of this.#list().toReversed()) if (!fits()) await this.#removeIfUnused(upload);
      });
    }
    if (!fits())
      throw this.#noRoom("With those that are in use, these files exceed", `${IN_USE} ${LEAVE_OUT}`);
    this.#usedBytes += bytes;
  }

  #noRoom(start: string, next: string) {
    const message = `${start} the ${this.#world.limitGb} GB of uploads that the server keeps for each user.`;
    return failure("quota", message, { code: "upload_limit", next });
  }

  async #measure(): Promise<void> {
    if (this.#arriving.size > 0 || this.#ageOf(this.#measuredAt) < MEASURE_GOOD_MS) return;
    const uploads = this.#list();
    const trees = uploads.flatMap(({ id }) => this.#treeOf(id) ?? []);
    this.#usedBytes = uploads.length * UPLOAD_BYTES + (await measureTrees(trees));
    this.#measuredAt = this.#world.clock.now();
  }

  async #removeIfUnused({ id }: Upload): Promise<void> {
    if (this.#arriving.has(id)) return;
    const holders = this.#holdersOf(id);
    for (const holder of holders) if (await this.#stillHolds(id, holder)) return;
    // From here to the marker's removal nothing else runs, so no holder can come too late.
    if (this.#holdersOf(id).length > holders.length) return;
    const whole = ifExists(() => statSync(this.#path(id, "whole")));
    if (whole && holders.length === 0 && this.#ageOf(whole.mtimeMs) < GRACE_MS) return;
    rmSync(this.#path(id, "whole"), { force: true });

    const tree = this.#treeOf(id);
    if (tree) await removeUploadedTree(tree, (bytes) => (this.#usedBytes -= bytes));
    rmSync(this.#path(id), { recursive: true, force: true });
    this.#usedBytes -= UPLOAD_BYTES;
  }

  async #stillHolds(id: string, holder: string): Promise<boolean> {
    const path = this.#path(id, "holders", holder);
    if (lstatSync(path).isSymbolicLink()) return ifExists(() => statSync(path)) !== undefined;
    const hasEnded = await this.#world.hasEnded(holder);
    return hasEnded === undefined ? this.#ageOf(lstatSync(path).mtimeMs) < GRACE_MS : !hasEnded;
  }

  /** Newest first. */
  #list(): Upload[] {
    const ids = namesIn(this.#folder).filter((name) => UPLOAD_ID.test(name));
    const uploads = ids.map((id) => {
      const whole = statSync(this.#path(id, "whole"), { throwIfNoEntry: false });
      return { id, isWhole: whole !== undefined, at: (whole ?? statSync(this.#path(id))).mtimeMs };
    });
    return uploads.sort((a, b) => b.at - a.at);
  }

  #treeOf(id: string): string | undefined {
    const name = namesIn(this.#path(id)).find((one) => one.startsWith("tree-"));
    return name && this.#path(id, name);
  }

  #holdersOf(id: string): string[] {
    return namesIn(this.#path(id, "holders"));
  }

  #path(...parts: string[]): string {
    return join(this.#folder, ...parts);
  }

  #ageOf(time: number): number {
    return this.#world.clock.now() - time;
  }
}

/** What the next upload of a source can build on: its last whole one, and those that were cut since. */
function basesIn(newestFirst: Upload[]): (source: string | undefined) => Upload[] {
  return (source) => {
    const alike = newestFirst.filter(({ id }) => sourceOf(id) === source);
    const whole = alike.find(({ isWhole }) => isWhole);
    const cut = alike.slice(0, whole && alike.indexOf(whole)).slice(0, MAX_CUT_BASES);
    return whole ? [...cut, whole] : cut;
  };
}

function namesIn(folder: string): string[] {
  return ifExists(() => readdirSync(folder)) ?? [];
}

const LEAVE_OUT =
  "List what the task does not need in .skyignore, keep large data in a bucket, or ask an admin to raise `limits.upload_gb`.";
const IN_USE =
  "Files are in use for ten minutes, and while a launch, a service, or a job that can run or be retried needs them.";
