import { realpathSync, statSync } from "node:fs";
import type { Duplex } from "node:stream";
import { ifExists } from "../base/errors.ts";
import { failureSchema } from "../protocol/agent.ts";
import { AloftError, failure } from "../protocol/failure.ts";
import { onDisk, shown, toBytePath } from "./byte-path.ts";
import { Channel } from "./channel.ts";
import { fileFailure, isGone } from "./file-failure.ts";
import { brokenProtocol, encodeHello, encodeListing, FRAME, type FrameType, KIND } from "./messages.ts";
import { sendFile } from "./outgoing-file.ts";
import { Pace } from "./pace.ts";
import { type SourceEntry, Walk } from "./walk.ts";

export interface SendOptions {
  /** An absolute path. A folder's contents go into the destination; a file becomes the destination. */
  source: string;
  ignoreRules: boolean;
  /** Absolute paths of files and folders to leave out. */
  exclude?: string[];
  /** The user has heard about the original's size, and does not know this path. */
  isCopy?: boolean;
  /** Remove what earlier pruning syncs sent to this destination and this one does not. */
  prune?: boolean;
  /** `bytes` includes files found unchanged. `totalBytes` grows until the whole source is listed. */
  onProgress?: (progress: { bytes: number; totalBytes: number }) => void;
  signal?: AbortSignal;
}

export interface SendResult {
  /** Files and links in the source, changed or not. */
  files: number;
  /** Files whose content was sent, and links that were made. */
  sentFiles: number;
  sentBytes: number;
  totalBytes: number;
  warnings: string[];
}

/** How far the listing may run ahead of the data. This bounds the memory of both sides. */
const WINDOW_ENTRIES = 32_000;
const MAX_UNSENT_BYTES = 2 << 20;
const MAX_WARNINGS = 10;
const LARGE_SOURCE_BYTES = 256 << 20;
const PROGRESS_INTERVAL_MS = 100;

/** Sends what `receiveTree` lacks, and resolves once it has confirmed. Always ends its side of the stream. */
export async function sendTree(stream: Duplex, options: SendOptions): Promise<SendResult> {
  const channel = new Channel(stream);
  const cancel = () => channel.interrupt(failure("cancelled", "Copying files was cancelled."));
  options.signal?.addEventListener("abort", cancel);
  try {
    if (options.signal?.aborted) cancel();
    channel.throwIfBroken();
    return await new Sender(channel, options).run();
  } finally {
    options.signal?.removeEventListener("abort", cancel);
    channel.finish();
  }
}

class Sender {
  private readonly channel: Channel;
  private readonly options: SendOptions;
  private readonly walk: Walk;
  private readonly pace = new Pace();
  private readonly result: SendResult = { files: 0, sentFiles: 0, sentBytes: 0, totalBytes: 0, warnings: [] };
  private readonly unanswered: SourceEntry[][] = [];
  private readonly wanted: SourceEntry[][] = [];
  private entriesInFlight = 0;
  private settledBytes = 0;
  private warningCount = 0;
  private nextProgressMs = 0;
  private isConfirmed = false;

  constructor(channel: Channel, options: SendOptions) {
    this.channel = channel;
    this.options = options;
    const root = resolveSource(toBytePath(options.source));
    const excluded = new Set(options.exclude?.flatMap((path) => ifExists(() => realPath(path)) ?? []));
    if (excluded.has(root)) {
      throw failure("invalid_request", `${shown(root)} is Aloft's own folder, and cannot be copied.`, {
        next: "Keep the task's files in another folder.",
      });
    }
    this.walk = new Walk({ root, excluded, ignoreRules: options.ignoreRules, warn: this.warn });
  }

  async run(): Promise<SendResult> {
    try {
      await this.send(FRAME.hello, encodeHello(this.options.prune ?? false));
      while (!this.isConfirmed) {
        if (!this.walk.isDone && this.entriesInFlight < WINDOW_ENTRIES) await this.listMore();
        else if (this.wanted.length > 0) await this.sendFiles(this.wanted.shift() ?? []);
        else await this.channel.change();
        this.takeReplies();
      }
      return this.summary();
    } finally {
      this.walk.close();
    }
  }

  private async listMore(): Promise<void> {
    const batch = this.walk.nextBatch(this.pace);
    for (const { kind, size } of batch) {
      if (kind === KIND.file || kind === KIND.link) this.result.files++;
      this.result.totalBytes += size;
    }
    this.unanswered.push(batch);
    this.entriesInFlight += batch.length;
    this.channel.write(FRAME.listing, encodeListing(batch));
    if (this.walk.isDone) this.channel.write(FRAME.listingEnd);
    // The batch leaves only when the event loop turns, and the receiver should work on it meanwhile.
    await this.pace.rest();
    await this.waitForRoom();
  }

  private async sendFiles(files: SourceEntry[]): Promise<void> {
    for (const file of files) {
      const onBytes = (bytes: number) => this.reportProgress(Math.min(bytes, file.size));
      const size = await sendFile(file.path, { send: this.send, warn: this.warn, onBytes });
      if (size === undefined) this.result.files--;
      else this.result.sentFiles++;
      this.result.sentBytes += size ?? 0;
      this.result.totalBytes += (size ?? 0) - file.size;
      this.settledBytes += size ?? 0;
      this.entriesInFlight--;
    }
  }

  private readonly send = async (type: FrameType, payload?: Buffer): Promise<void> => {
    this.channel.write(type, payload);
    if (this.pace.isDue) await this.pace.rest();
    await this.waitForRoom();
  };

  /** Replies are read all the while, since a receiver that has failed may never make room. */
  private async waitForRoom(): Promise<void> {
    for (;;) {
      this.takeReplies();
      if (this.isConfirmed) return;
      this.channel.throwIfBroken();
      if (this.channel.unsentBytes < MAX_UNSENT_BYTES) return;
      await this.channel.change();
    }
  }

  private takeReplies(): void {
    for (let frame = this.channel.poll(); frame; frame = this.channel.poll()) {
      const payload = Buffer.concat(frame.pieces);
      if (frame.type === FRAME.wanted) this.takeAnswer(payload);
      else if (frame.type === FRAME.failed) throw decodeFailure(payload);
      else if (frame.type === FRAME.done && this.walk.isDone) this.isConfirmed = true;
      else throw brokenProtocol(`unexpected frame ${frame.type}`);
    }
  }

  /** An answer has a byte for each entry of its batch: 1 for a file that is wanted or a link that was made. */
  private takeAnswer(answer: Buffer): void {
    const batch = this.unanswered.shift();
    if (batch?.length !== answer.length) throw brokenProtocol("an answer does not fit its listing");
    const files: SourceEntry[] = [];
    batch.forEach((entry, index) => {
      if (!answer[index]) this.settledBytes += entry.size;
      else if (entry.kind === KIND.file) files.push(entry);
      else this.result.sentFiles++;
    });
    if (files.length > 0) this.wanted.push(files);
    this.entriesInFlight -= batch.length - files.length;
    this.reportProgress(0);
  }

  private reportProgress(bytesOfCurrentFile: number): void {
    if (performance.now() < this.nextProgressMs) return;
    this.nextProgressMs = performance.now() + PROGRESS_INTERVAL_MS;
    const bytes = this.settledBytes + bytesOfCurrentFile;
    this.options.onProgress?.({ bytes, totalBytes: this.result.totalBytes });
  }

  private readonly warn = (message: string): void => {
    if (++this.warningCount <= MAX_WARNINGS) this.result.warnings.push(message);
  };

  private summary(): SendResult {
    const { totalBytes, warnings } = this.result;
    const untold = this.warningCount - MAX_WARNINGS;
    if (untold > 0) warnings.push(`Files that were also skipped or changed: ${untold}.`);
    if (totalBytes >= LARGE_SOURCE_BYTES && !this.options.isCopy) {
      const size = `${JSON.stringify(this.options.source)} holds ${Math.round(totalBytes / 2 ** 20)} MB`;
      const advice = this.options.ignoreRules ? " List what the task does not need in .skyignore." : "";
      warnings.push(`${size}, which can be slow to copy.${advice}`);
    }
    this.options.onProgress?.({ bytes: totalBytes, totalBytes });
    return this.result;
  }
}

function realPath(path: string | Buffer): string {
  return realpathSync.native(path, "latin1");
}

function resolveSource(source: string): string {
  try {
    const stats = statSync(onDisk(source));
    if (stats.isFile() || stats.isDirectory()) return realPath(onDisk(source));
  } catch (error) {
    if (!isGone(error)) throw fileFailure(error, "read", source);
    throw failure("not_found", `${shown(source)} does not exist.`, {
      next: "Check the task's workdir and file_mounts.",
    });
  }
  throw failure("invalid_request", `${shown(source)} is neither a file nor a folder.`, {
    next: "Check the task's workdir and file_mounts.",
  });
}

function decodeFailure(payload: Buffer): AloftError {
  try {
    return new AloftError(failureSchema.parse(JSON.parse(payload.toString())));
  } catch {
    return brokenProtocol("the node reported a failure that cannot be read");
  }
}
