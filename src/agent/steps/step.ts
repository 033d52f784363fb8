// One script of one job on one node. All that matters is in the step's folder, so any agent can pick it up.

import { type ChildProcess, spawn } from "node:child_process";
import { appendFileSync, existsSync, rmSync, statSync, watch, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import * as z from "zod";
import { ignore, Notifier, settlesWithin } from "../../base/async.ts";
import { isOutOfRoom } from "../../base/disk-room.ts";
import { readTextIfExists } from "../../base/files.ts";
import { makeFolderIn } from "../../base/folders.ts";
import { fileSize, type GrowingFile } from "../../base/growing-file.ts";
import { processIdentity } from "../../base/process-identity.ts";
import type { StepEnd, StepSpec } from "../../protocol/agent.ts";
import { failure } from "../../protocol/failure.ts";
import {
  endProcesses,
  isOwned,
  listProcesses,
  markOf,
  type ProcessInfo,
  withRelatives,
} from "../processes.ts";
import { rankSshLayout } from "../ssh/ranks/layout.ts";
import { stepStamp } from "../stamp.ts";
import type { ThisNode } from "../this-node.ts";
import { condaPreamble } from "../tools/conda-need.ts";
import { toolsLayout } from "../tools/layout.ts";
import { memoryKills } from "./memory-kills.ts";
import { interactiveShell, SUPERVISOR, startupScript } from "./scripts.ts";

export const TERM_GRACE_MS = 30_000;
/** The safety net under file events, and the only signal for a step that an earlier agent started. */
const POLL_MS = 250;
const QUIET_OUTPUT_MS = 100;
const MAX_DRAIN_MS = 2000;

const recordSchema = z.object({ log: z.string(), epoch: z.string() });
type Ending = Omit<StepEnd, "endedMsAgo"> & { endedAt: number };

export class Step {
  readonly #node: ThisNode;
  readonly #id: string;
  readonly #changes = new Notifier();
  #supervisor: ChildProcess | undefined;
  #started: Promise<void> | undefined;
  #ending: Promise<Ending> | undefined;
  #finalSize: number | undefined;
  #cleanup: Promise<unknown> | undefined;
  /** Known only where every process of the machine is this node's. */
  #memoryKillsAtStart = Infinity;

  constructor(node: ThisNode, id: string) {
    this.#node = node;
    this.#id = id;
  }

  /** Returns the pid, or 0 if the step never ran. With no `spec`, it only looks. */
  async start(spec: StepSpec | null): Promise<number> {
    if (spec && this.#pid() === undefined && !this.#wasKilled()) this.#started ??= this.#spawn(spec);
    await this.#started;
    return this.#pid() ?? 0;
  }

  /** On this node's clock. Undefined if it has not started. */
  get startedAt(): number | undefined {
    return this.#pid() === undefined ? undefined : statSync(this.#file("pid")).mtimeMs;
  }

  /** Resolves when the script has exited and all that it printed is in the log. */
  async ended(): Promise<StepEnd> {
    this.#ending ??= this.#watchToEnd();
    const { endedAt, ...ending } = await this.#ending;
    return { ...ending, endedMsAgo: Date.now() - endedAt };
  }

  /** Ends everything that the step started, daemons included, or keeps it from ever starting. */
  async kill(graceMs: number): Promise<void> {
    // What a finished setup started belongs to the cluster.
    if (this.#isSetup() && this.#exitCode() === 0) return;
    try {
      makeFolderIn(this.#node.layout.state, this.#file(""));
      if (this.#exitCode() === undefined) writeFileSync(this.#file("killed"), "");
    } catch (error) {
      console.error(new Date(), `Step ${this.#id} could not be marked as killed:`, error);
    }
    await this.#started?.catch(ignore);
    const marks = [this.#mark(), this.#pipeMark()];
    const stamp = this.#stamp();
    const isOurs = (found: ProcessInfo) => isOwned(found, (mark) => marks.includes(mark), stamp);
    const find = (known: Set<number>) =>
      withRelatives(listProcesses(), (found) => known.has(found.pid) || isOurs(found));
    await endProcesses((known) => this.#withoutPlumbing(find(known)), graceMs);
  }

  /** Resolves when what the script left behind no longer uses the job's resources. */
  async release(): Promise<void> {
    await this.ended();
    await this.#cleanup;
  }

  log(): GrowingFile | undefined {
    const path = this.#record()?.log;
    if (path === undefined) return undefined;
    return {
      path,
      size: () => Math.min(this.#finalSize ?? Number.POSITIVE_INFINITY, fileSize(path)),
      isComplete: () => this.#finalSize !== undefined,
      changed: (signal) => {
        this.ended().catch(ignore);
        return this.#changes.next({ timeoutMs: POLL_MS, signal });
      },
    };
  }

  async #spawn(spec: StepSpec): Promise<void> {
    const { layout, epoch } = this.#node;
    const log = join(layout.logs, spec.logFile);
    const [startup, script] = [this.#file("startup.sh"), this.#file("script.sh")];
    const variables = [...this.#node.gpuVariables(spec.devices), ...spec.variables];
    makeFolderIn(this.#node.layout.state, this.#file(""));
    makeFolderIn(layout.home, dirname(log));
    appendFileSync(log, "", { mode: 0o600 });
    writeFileSync(script, spec.script, { mode: 0o600 });
    const files = {
      self: startup,
      killed: this.#file("killed"),
      workdir: layout.workdir,
      sshWrappers: rankSshLayout(layout).wrappers,
      tools: toolsLayout(layout).shellFile,
    };
    const preamble = condaPreamble(this.#node, spec.script);
    writeFileSync(startup, startupScript(files, variables, this.#stamp(), preamble), { mode: 0o600 });
    writeFileSync(this.#file("step.json"), JSON.stringify({ log, epoch }));

    if (this.#node.manifest.isDedicated) this.#memoryKillsAtStart = memoryKills();
    const command = this.#node.withMounts(interactiveShell(startup, script));
    const supervisor = spawn(
      "/bin/bash",
      ["--norc", "-c", SUPERVISOR, "aloft-step", this.#file(""), log, ...command],
      {
        cwd: layout.home,
        env: this.#node.environment(`${this.#id}/pipe`),
        detached: true,
        stdio: ["ignore", "pipe", "ignore"],
      },
    );
    this.#supervisor = supervisor;
    supervisor.on("exit", () => this.#changes.notify());
    supervisor.stdout.on("data", () => this.#changes.notify());
    await new Promise((resolve, reject) => {
      supervisor.stdout.once("data", resolve);
      supervisor.once("exit", resolve).once("error", (error) => {
        reject(failure("system", "The job's shell could not be started.", { detail: error.message }));
      });
    });
  }

  async #watchToEnd(): Promise<Ending> {
    await this.#started?.catch(ignore);
    const log = this.#record()?.log;
    const stopWatching = log === undefined ? ignore : watchFile(log, () => this.#changes.notify());
    try {
      while (this.#exitCode() === undefined && this.#isSupervised()) {
        await this.#changes.next({ timeoutMs: POLL_MS });
      }
      const exitCode = this.#exitCode() ?? null;
      const endedAt = exitCode === null ? Date.now() : statSync(this.#file("exit")).mtimeMs;
      const killed = this.#wasKilled();
      this.#cleanup = this.#dealWithLeftovers(exitCode).catch((error) => console.error(new Date(), error));
      this.#finalSize = log === undefined ? 0 : await this.#drain(log);
      rmSync(this.#file("startup.sh"), { force: true });
      return {
        exitCode,
        lost: exitCode === null ? this.#whyLost() : null,
        killed,
        ranOutOfMemory: exitCode !== 0 && memoryKills() > this.#memoryKillsAtStart,
        wasDiskFull: log !== undefined && this.#wasDiskFull(log),
        endedAt,
        logSize: this.#finalSize,
      };
    } finally {
      stopWatching();
      this.#changes.notify();
    }
  }

  /** The supervisor ends with the pipe. If a daemon holds that open, a pause in the output has to do. */
  async #drain(log: string): Promise<number> {
    const startedAt = performance.now();
    for (let size = -1; size !== fileSize(log) && performance.now() - startedAt < MAX_DRAIN_MS; ) {
      size = fileSize(log);
      if (!this.#isSupervised()) break;
      const supervisor = this.#supervisor;
      if (supervisor)
        await settlesWithin(new Promise((resolve) => supervisor.once("exit", resolve)), QUIET_OUTPUT_MS);
      else await setTimeout(QUIET_OUTPUT_MS);
    }
    return fileSize(log);
  }

  async #dealWithLeftovers(exitCode: number | null): Promise<void> {
    const pid = this.#pid();
    if (pid === undefined || this.#record()?.epoch !== this.#node.epoch || this.#wasKilled()) return;
    if (exitCode === null) return this.kill(TERM_GRACE_MS);
    const inSession = () => {
      const members = listProcesses().filter((found) => found.session === pid);
      // After a long absence of the agent, the number may be a stranger's.
      const isOurs = this.#supervisor || members.some((found) => found.mark()?.startsWith(this.#mark()));
      return isOurs ? this.#withoutPlumbing(members) : [];
    };
    if (!this.#isSetup()) {
      await endProcesses(inSession, TERM_GRACE_MS);
      return;
    }
    // These live until the node stops. Noting them lets it find even those that dropped their mark.
    const survivors = inSession().flatMap((found) => processIdentity(found.pid) ?? []);
    if (survivors.length > 0) appendFileSync(this.#node.layout.survivors, `${survivors.join("\n")}\n`);
  }

  /** The disk may have room again by now, or have had none for the file that tells of the loss. */
  #wasDiskFull(log: string): boolean {
    try {
      return existsSync(this.#file("dropped")) || isOutOfRoom(dirname(log));
    } catch {
      return false; // A disk that gives no figures must not cost the step its exit code.
    }
  }

  #whyLost(): string {
    if (this.#pid() === undefined) return "it never started";
    if (this.#record()?.epoch !== this.#node.epoch) return "the node was stopped or restarted";
    return existsSync(this.#file("exit"))
      ? "its exit code could not be written, most likely because the disk is full"
      : "the shell that supervised it was killed";
  }

  #isSupervised(): boolean {
    const pid = this.#pid();
    if (pid === undefined) return false;
    if (this.#supervisor?.pid === pid)
      return this.#supervisor.exitCode === null && !this.#supervisor.signalCode;
    return markOf(pid) === this.#pipeMark();
  }

  #withoutPlumbing(processes: ProcessInfo[]): ProcessInfo[] {
    return processes.filter((found) => found.mark() !== this.#pipeMark());
  }

  #record() {
    try {
      return recordSchema.parse(JSON.parse(readTextIfExists(this.#file("step.json")) ?? ""));
    } catch {
      return undefined; // Never written, or cut short by a power failure.
    }
  }

  #numberIn(name: string): number | undefined {
    const text = readTextIfExists(this.#file(name));
    return text?.endsWith("\n") ? Number(text) : undefined;
  }

  #pid = () => this.#numberIn("pid");
  #exitCode = () => this.#numberIn("exit");
  #wasKilled = () => existsSync(this.#file("killed"));
  #isSetup = () => this.#id.endsWith("-setup");
  #mark = () => this.#node.mark(this.#id);
  #pipeMark = () => this.#node.mark(`${this.#id}/pipe`);
  #stamp = () => stepStamp(this.#node.manifest.id, this.#id);
  #file = (name: string) => join(this.#node.layout.steps, this.#id, name);
}

/** The system limits how many files may be watched. Past that, polling does the work. */
function watchFile(path: string, onChange: () => void): () => void {
  try {
    const watcher = watch(path, onChange).on("error", ignore);
    return () => watcher.close();
  } catch {
    return ignore;
  }
}
