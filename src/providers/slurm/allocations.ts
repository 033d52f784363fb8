// The life of an allocation: one Slurm job, and one folder on the shared file system.
import { posix } from "node:path";
import type { Duplex } from "node:stream";
import { LAST_WORDS_SUFFIX } from "../../agent/node-folder.ts";
import { systemClock } from "../../base/clock.ts";
import { quote } from "../../base/shell.ts";
import { AloftError, type Failure, failure } from "../../protocol/failure.ts";
import { withNothingCreated } from "../nothing-created.ts";
import type { Allocation, Machine, Operation } from "../provider.ts";
import type { RemoteAgent } from "../runtime/remote-agent.ts";
import { nodeId } from "../shared-host.ts";
import { ask } from "./commands.ts";
import { explainEnd } from "./endings.ts";
import { assertSameCluster, slurmNameOf } from "./identity.ts";
import { readPartitions } from "./inventory.ts";
import { enterWorkdir, liveJobs, pollPauseMs, sight } from "./jobs.ts";
import type { Logins, Site } from "./logins.ts";
import { nodeChannel, STEP_FAILED } from "./node-channel.ts";
import { makeNodes } from "./nodes.ts";
import { filesOf, type Notes, notesOf } from "./notes.ts";
import { awaitContainers } from "./pyxis.ts";
import { awaitTurn } from "./queue.ts";
import { clusterSettings } from "./settings.ts";
import { liftHold, type Order, submitOnHold } from "./submit.ts";
import { findWorkdir, removeFolder } from "./workdir.ts";

/** Longer than Slurm usually gives a job's processes and its epilog. */
const CANCEL_TIMEOUT_MS = 120_000;
/** Slurm refuses steps as soon as a job is ending, but says how it ended only after cleaning it up. */
const VERDICT_TIMEOUT_MS = 15_000;

export class Allocations {
  readonly #logins: Logins;
  readonly #agent: RemoteAgent;

  constructor(logins: Logins, agent: RemoteAgent) {
    this.#logins = logins;
    this.#agent = agent;
  }

  async create(allocation: Allocation, operation: Operation): Promise<Machine[]> {
    const prepared = await this.#prepare(allocation, operation);
    const { order } = prepared;
    let { notes } = prepared;
    const record = async (change: Partial<Notes>) => {
      notes = { ...notes, ...change };
      await operation.record(notes);
    };
    await record({});

    const id = notes.job?.id ?? (await submitOnHold(order, notes));
    const releasedAt = notes.job?.releasedAt ?? Date.now();
    if (!notes.job?.releasedAt) {
      await record({ job: { id, releasedAt: null } });
      await liftHold(order, id);
      await record({ job: { id, releasedAt } });
    }
    const job = await awaitTurn(order, notes, releasedAt);
    if (notes.nodes.length === 0) {
      await operation.waiting?.(`Preparing ${job.nodeList}, which Slurm gave to job ${id}`);
      await awaitContainers(order, notes, id);
      const nodes = await makeNodes(order, notes, job, this.#agent).catch(async (error) => {
        const ending = await this.#endingBehind(error, order.site, allocation, notes, operation);
        throw ending ? new AloftError(ending) : error;
      });
      await record({ nodes });
    }
    return machinesOf(allocation, notes, "running");
  }

  async list(allocation: Allocation, { config, signal }: Operation): Promise<Machine[]> {
    const notes = notesOf(allocation);
    if (!notes) return [];
    const site = this.#logins.site(notes.login, config);
    const sighting = await sight(site, allocation, notes, signal);
    const { job, live, hasFolder, isReleased } = sighting;
    if (isReleased) return [];
    if (job?.state === "RUNNING") return machinesOf(allocation, notes, "running");
    if (!job) await assertSameCluster(site, notes, signal);

    const ending = notes.job && explainEnd(site.name, notes.job.id, sighting);
    if (!ending) return live.length > 0 ? machinesOf(allocation, notes, "changing") : [];
    if (!hasFolder || notes.nodes.length === 0) return [];
    // The nodes are gone but their files are not, and only the owner may have those removed.
    const kept = `Until the cluster is removed, its files are in ${filesOf(allocation, notes).folder}.`;
    const cause = { ...ending, next: `${ending.next ?? ""} ${kept}`.trim() };
    return machinesOf(allocation, notes, "broken").map((machine) => ({ ...machine, cause }));
  }

  async delete(allocation: Allocation, { config, signal }: Operation): Promise<void> {
    const notes = notesOf(allocation);
    if (!notes) return;
    const site = this.#logins.site(notes.login, config);
    const cancelled = new Set<string>();
    const startedAt = Date.now();
    for (;;) {
      const live = await liveJobs(site, allocation, signal);
      const [first] = live;
      if (!first) break;
      const fresh = live.filter(({ id, state }) => !cancelled.has(id) && state !== "COMPLETING");
      for (const { id } of fresh) cancelled.add(id);
      if (fresh.length > 0)
        await ask(site, `scancel --quiet ${fresh.map(({ id }) => id).join(" ")}`, { signal });
      const waitedMs = Date.now() - startedAt;
      if (waitedMs > CANCEL_TIMEOUT_MS) {
        throw failure("transient", `Job ${first.id} on Slurm cluster ${site.name} is still ${first.state}.`, {
          next: `One of its nodes (${first.nodeList}) may hang. Tell the cluster's administrators if this lasts.`,
        });
      }
      await systemClock.sleep(pollPauseMs(waitedMs), signal);
    }
    if (cancelled.size === 0) await assertSameCluster(site, notes, signal);
    await removeFolder(site, allocation, notes, signal);
  }

  async lastWords(allocation: Allocation, { config, signal }: Operation): Promise<string | null> {
    const notes = notesOf(allocation);
    if (!notes) return null;
    const { folder } = filesOf(allocation, notes);
    const file = quote(posix.join(folder, nodeId(allocation, 0) + LAST_WORDS_SUFFIX));
    const script = `${enterWorkdir(notes)}
if exists ${quote(folder)} && exists ${file}; then printf 'words '; cat ${file} || exit; echo; fi`;
    return (await ask(this.#logins.site(notes.login, config), script, { signal })).one("words") || null;
  }

  async connect(allocation: Allocation, machine: Machine, operation: Operation): Promise<Duplex> {
    const notes = notesOf(allocation);
    const node = notes?.nodes[machine.index];
    if (!notes || !node) {
      throw failure("not_found", `Slurm never gave ${machine.id} a node.`, { code: "node_gone" });
    }
    const site = this.#logins.site(notes.login, operation.config);
    const home = posix.join(filesOf(allocation, notes).folder, machine.id);
    try {
      return await this.#agent.connect(nodeChannel(site, allocation, notes, node.name), home, operation);
    } catch (error) {
      const ending = await this.#endingBehind(error, site, allocation, notes, operation);
      if (!ending) throw error;
      const next = `Run \`aloft status --refresh ${allocation.clusterName}\`.`;
      throw failure("not_found", ending.message, { code: "node_gone", next });
    }
  }

  /** Looks, and changes nothing that a delete would have to undo. */
  async #prepare(allocation: Allocation, operation: Operation): Promise<{ order: Order; notes: Notes }> {
    const { config, signal } = operation;
    const cluster = allocation.offer.region ?? "";
    const settings = clusterSettings(config, cluster);
    const recorded = notesOf(allocation);
    try {
      const login = recorded?.login ?? (await this.#logins.resolve(cluster, config));
      const site = this.#logins.site(login, config);
      const order = { site, allocation, operation, partitions: await readPartitions(site, settings, signal) };
      if (recorded) return { order, notes: recorded };
      const slurmName = await slurmNameOf(site, signal);
      const workdir = await findWorkdir(site, settings, signal);
      return { order, notes: { login, slurmName, workdir, tmpdir: settings.tmpdir, job: null, nodes: [] } };
    } catch (error) {
      throw recorded ? error : withNothingCreated(error);
    }
  }

  /** The end of the allocation, if that is why a node could not be reached. */
  async #endingBehind(
    error: unknown,
    site: Site,
    allocation: Allocation,
    notes: Notes,
    { signal }: Operation,
  ): Promise<Failure | undefined> {
    if (!(error instanceof AloftError) || error.failure.code !== STEP_FAILED || !notes.job) return undefined;
    const startedAt = Date.now();
    for (;;) {
      const sighting = await sight(site, allocation, notes, signal).catch(() => undefined);
      if (!sighting) return undefined;
      if (sighting.isReleased)
        return { class: "not_found", message: "The cluster has removed itself, being idle." };
      const ending = explainEnd(site.name, notes.job.id, sighting);
      const waitedMs = Date.now() - startedAt;
      if (ending || sighting.job?.state !== "COMPLETING" || waitedMs > VERDICT_TIMEOUT_MS) return ending;
      await systemClock.sleep(pollPauseMs(waitedMs), signal);
    }
  }
}

function machinesOf(allocation: Allocation, notes: Notes, state: Machine["state"]): Machine[] {
  return Array.from({ length: allocation.nodes }, (_, index) => {
    const ip = notes.nodes[index]?.ip ?? "";
    return { id: nodeId(allocation, index), index, state, internalIp: ip, externalIp: ip };
  });
}
