// Puts the agent's parts together, and says which of them answers each request.
import { once } from "node:events";
import { existsSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { dirname } from "node:path";
import type { Duplex } from "node:stream";
import { setTimeout } from "node:timers/promises";
import type { Server } from "node:tls";
import { errorCode } from "../base/errors.ts";
import { networkIdentity } from "../base/network-identity.ts";
import type { NodeReport, Peers } from "../protocol/agent.ts";
import { failure } from "../protocol/failure.ts";
import { isJobFinished } from "../protocol/statuses.ts";
import { receiveTree } from "../sync/receive.ts";
import { type AgentHandlers, agentServer } from "../transport/agent-server.ts";
import { createPeerServer } from "../transport/peer-tls.ts";
import { Autostop } from "./autostop.ts";
import { Buckets } from "./buckets/buckets.ts";
import { ownRclone } from "./buckets/programs.ts";
import { readHookLog } from "./hooks.ts";
import { endNodeWork } from "./host/nodes.ts";
import { hostedHoldings } from "./hosted-server.ts";
import { receiveFiles } from "./incoming-files.ts";
import { acceptLogin } from "./logins.ts";
import { Notices } from "./notices.ts";
import type { Platform } from "./platforms/platform.ts";
import { platformOf } from "./platforms/registry.ts";
import { relayPort } from "./port-relay.ts";
import type { Head } from "./queue/head.ts";
import { JobLogs } from "./queue/job-logs.ts";
import { JobReporter } from "./queue/job-news.ts";
import { JobQueue } from "./queue/job-queue.ts";
import { JobStore } from "./queue/job-store.ts";
import { adoptTopology, assertSpare, peersOf } from "./queue/resizing.ts";
import { Workers } from "./queue/workers.ts";
import { relayToReplica } from "./replica-relay.ts";
import { writeClientFiles } from "./ssh/ranks/client-files.ts";
import { RankListener } from "./ssh/ranks/listener.ts";
import { LocalSteps } from "./steps/step-host.ts";
import type { ThisNode } from "./this-node.ts";
import { writeToolFiles } from "./tools/provided.ts";
import { Usage } from "./usage.ts";
import { untilNothingToSave } from "./vacate.ts";

const LAST_WORDS_TRIES = 4;
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 60_000;

export class Agent {
  readonly serve: (connection: Duplex) => void;
  readonly notices: Notices;
  readonly #node: ThisNode;
  readonly #platform: Platform;
  readonly #steps: LocalSteps;
  readonly #usage = new Usage();
  readonly #head: Head;
  readonly #queue: JobQueue;
  readonly #logs: JobLogs;
  readonly #reporter: JobReporter;
  readonly #autostop: Autostop;
  readonly #rankListener: RankListener;
  #peerServer: Promise<Server> | undefined;
  #retirement: Promise<never> | undefined;

  constructor(node: ThisNode) {
    this.#node = node;
    this.#platform = platformOf(node);
    const buckets = new Buckets(node, {
      hasJobs: () => this.#steps.isAnyRunning || this.#queue.active().length > 0,
      isUnderNotice: () => this.notices.current !== undefined,
      ownToken: this.#platform.gcsToken,
    });
    this.#steps = new LocalSteps(node, buckets);
    this.#rankListener = new RankListener(node, this.#usage);
    this.#head = {
      node,
      buckets,
      store: new JobStore(node.layout.jobs),
      workers: new Workers(node, this.#steps),
      topology() {
        const { topology } = node.settings.current;
        if (topology) return topology;
        throw failure("conflict", "The cluster's launch has not finished.", {
          next: "Run `aloft launch` again.",
        });
      },
    };
    this.#queue = new JobQueue(this.#head);
    this.#logs = new JobLogs(this.#head, this.#queue);
    this.notices = new Notices(this.#head, this.#queue);
    this.#reporter = new JobReporter(this.#head, this.#queue, this.#logs, this.notices);
    this.#autostop = new Autostop(this.#head, this.#queue, this.#usage, {
      isUnderNotice: () => this.notices.current !== undefined,
      leaveLastWords: () => this.#leaveLastWords(Date.now()),
      retire: (down, workersGone) => this.#retire(down, workersGone),
    });
    this.serve = agentServer({ calls: this.#calls(), streams: this.#streams() });
  }

  /** Takes up the node's work where the last agent left it. */
  async resume(): Promise<void> {
    writeToolFiles(this.#node);
    await this.#listenForHead();
    await this.#resumeRankLogins();
    void this.#head.buckets.keepMounted();
    void this.#queue.keepRunning();
    void this.#autostop.keepWatching();
    void this.notices.keepListeningToWorkers();
    // A spot machine may not live to remove itself. A failure is not left early, as it may be that very loss.
    void this.#reporter.nextSuccess().then(() => this.#leaveLastWords(null));
    this.#platform.watchForNotices?.((notice) => {
      this.notices.receive(notice);
      if (this.#platform.vacate) void this.#vacate();
    });
  }

  async #vacate(): Promise<void> {
    await untilNothingToSave(this.#head, this.#steps, this.notices, this.#usage);
    await this.#leaveLastWords(Date.now());
    this.#platform.vacate?.();
  }

  get isRetiring(): boolean {
    return this.#retirement !== undefined;
  }

  #calls(): AgentHandlers["calls"] {
    const { node, store, workers, buckets } = this.#head;
    const [steps, queue, autostop] = [this.#steps, this.#queue, this.#autostop];
    const logs = this.#logs;
    const done = async (work: unknown) => {
      await work;
      return {};
    };
    return {
      report: ({ peers }) => {
        if (peers) this.#meet(peers);
        return this.#report();
      },
      join: async (membership) => {
        const sshPort = membership.ranks ? await this.#rankListener.listen(membership.ranks) : null;
        node.settings.update({ membership, sshPort });
        writeToolFiles(node);
        await this.#listenForHead();
        return this.#report();
      },
      prepareBuckets: (request) => this.#whileAttaching(() => buckets.prepare(request)),
      probeBucket: (request) => this.#whileAttaching(() => buckets.probe(request)),
      attachBuckets: (request, signal) => this.#whileAttaching(() => buckets.attach(request, signal)),
      renewBuckets: ({ accesses }) => buckets.renew(accesses),
      flushBuckets: async ({ limitSeconds }) => ({ unsent: await buckets.flush(limitSeconds) }),
      lead: async (topology) => {
        const peers = peersOf(topology);
        adoptTopology(this.#head, topology);
        this.#meet(peers);
        const probes = await Promise.all(workers.all().map((link) => link.probe(peers)));
        return { idle: autostop.report(), unreachable: probes.flatMap((problem) => problem ?? []) };
      },
      narrow: async ({ nodes, isTrial }) => {
        assertSpare(this.#head, nodes);
        if (isTrial) return {};
        const whole = this.#head.topology();
        const topology = { ...whole, nodes: whole.nodes.slice(0, nodes) };
        const peers = peersOf(topology);
        adoptTopology(this.#head, topology);
        this.#meet(peers);
        return done(Promise.all(workers.all().map((link) => link.probe(peers))));
      },
      idle: () => autostop.report(),
      workersLost: ({ indexes, reason }) => {
        for (const index of indexes) workers.link(index).declareLost(reason);
        return {};
      },
      setPolicy: (policy) => done(autostop.setPolicy(policy)),
      expectStart: () => done(autostop.expectStart()),
      submit: (request) => {
        const known = queue.submitted(request.header.submissionId);
        if (!known) autostop.assertNotRetiring();
        return queue.describe(known ?? queue.submit(request));
      },
      jobs: ({ skipFinished }) => {
        const first = queue.firstPending();
        const jobs = store.all().filter((job) => !skipFinished || !isJobFinished(job.status));
        return jobs.reverse().map((job) => queue.describe(job, first));
      },
      jobLog: (request) => logs.describe(request),
      watchJob: (request, signal) => this.#reporter.watch(request, signal),
      giveNotice: (notice) => done(this.notices.receive(notice)),
      awaitNotice: (_request, signal) => this.notices.next(signal),
      cancel: (request) => queue.cancel(request),
      prepareShutdown: async (order) => {
        const problems = await autostop.prepareShutdown(order);
        this.notices.expectShutdown();
        return { problems };
      },
      hostedServer: async () => ({ holdings: await hostedHoldings(node) }),
      hookLog: ({ event }, signal) => readHookLog(node, event, signal),
      startStep: async ({ id, spec }) => ({ pid: await steps.start(id, spec) }),
      awaitStep: ({ id }) => steps.ended(id),
      killStep: ({ id, graceMs }) => done(steps.kill(id, graceMs)),
      settleWrites: ({ ids }) => steps.settleWrites(ids),
      releaseStep: ({ id }) => done(steps.release(id)),
      stepLog: ({ id, tail }) => steps.logExtent(id, tail),
      retire: ({ down }, answered) => {
        // The head must hear that the order arrived, or it would wait for a worker that is gone.
        answered.addEventListener("abort", () => void this.#retire(down));
        return {};
      },
    };
  }

  #streams(): AgentHandlers["streams"] {
    const usage = this.#usage;
    const logs = this.#logs;
    return {
      sync: ({ destination }, stream) => {
        this.#autostop.assertNotRetiring();
        return usage.during("transfers", () =>
          receiveFiles(this.#node, destination, stream, this.#head.buckets.mountPoints),
        );
      },
      rclone: (_request, stream) =>
        receiveTree(stream, ownRclone(this.#node), dirname(ownRclone(this.#node))),
      log: (request, stream, signal) =>
        usage.during("logReaders", () => pour(logs.read(request, signal), stream, signal)),
      stepOutput: ({ id, ...range }, stream, signal) =>
        pour(this.#steps.output(id, { ...range, signal }), stream, signal),
      ssh: (request, stream) => acceptLogin(this.#node, usage, stream, request),
      port: ({ port }, stream, signal) => relayPort(this.#node, port, stream, signal),
      replica: ({ port }, stream, signal) => relayToReplica(this.#node, port, stream, signal),
    };
  }

  #whileAttaching<T>(work: () => Promise<T>): Promise<T> {
    this.#autostop.assertNotRetiring();
    return this.#usage.during("transfers", work);
  }

  #report(): NodeReport {
    const { id, cpus, devices } = this.#node.manifest;
    const { port, sshPort } = this.#node.settings.current;
    const { terminals } = this.#usage.counts;
    return { nodeId: id, cpus, devices, port, sshPort, terminals, networkId: networkIdentity() };
  }

  /** It is part of the health check, which a full disk must not fail. */
  #meet(peers: Peers): void {
    const { settings } = this.#node;
    settings.updateIfPossible({ peers });
    const ranks = settings.current.membership?.ranks;
    try {
      if (ranks) writeClientFiles(this.#node, ranks, peers);
    } catch (error) {
      console.error(new Date(), "The files for ssh between nodes could not be written:", error);
    }
  }

  async #resumeRankLogins(): Promise<void> {
    const { settings } = this.#node;
    const { membership, peers } = settings.current;
    if (!membership?.ranks) return;
    settings.updateIfPossible({ sshPort: await this.#rankListener.listen(membership.ranks) });
    if (peers) this.#meet(peers);
  }

  async #listenForHead(): Promise<void> {
    const { settings, manifest } = this.#node;
    const { membership, port } = settings.current;
    if (!membership || membership.index === 0) return;
    const listen = async (wanted: number) => {
      const server = createPeerServer(membership.secret, membership.index, this.serve);
      await once(server.listen(wanted, manifest.listenAddress), "listening");
      settings.update({ port: (server.address() as AddressInfo).port });
      return server;
    };
    // If the old port has been taken, the server tells the head the new one at its next look.
    this.#peerServer ??= listen(port ?? 0).catch((error) => {
      if (errorCode(error) === "EADDRINUSE") return listen(0);
      this.#peerServer = undefined;
      throw failure("system", `The agent cannot listen on ${manifest.listenAddress}.`, {
        detail: error.message,
      });
    });
    await this.#peerServer;
  }

  /** Where the log does not fit, the verdict alone may. Failing that the node goes anyway, as it costs money. */
  async #leaveLastWords(leftAt: number | null): Promise<void> {
    for (let tries = 0; tries < LAST_WORDS_TRIES; tries++) {
      try {
        const words = await this.#reporter.lastWords(
          tries < 2 ? this.#platform.lastWordsLogBytes : 0,
          leftAt,
        );
        if (words) await this.#platform.leaveLastWords(JSON.stringify(words));
        return;
      } catch (error) {
        console.error(new Date(), "The last words could not be left:", error);
        await setTimeout(FIRST_RETRY_MS * 2 ** tries);
      }
    }
  }

  #retire(down: boolean, workersGone?: Promise<unknown>): Promise<never> {
    // Jobs that are ended from here on did not fail by themselves, so no verdict may be written.
    this.#head.store.freeze();
    this.#retirement ??= this.#retireForSure(down, workersGone);
    return this.#retirement;
  }

  /** Daemons and hooks write until the last moment, and their files go only once they are closed. */
  async #seeWritesOff(): Promise<void> {
    const { buckets } = this.#head;
    if (buckets.takesWrites) await endNodeWork(this.#node.layout.home);
    while ((await buckets.flush(null)).some(({ files }) => files > 0)) await setTimeout(FIRST_RETRY_MS);
    buckets.close();
  }

  async #retireForSure(down: boolean, workersGone?: Promise<unknown>): Promise<never> {
    for (let tries = 0; ; tries++) {
      try {
        await this.#seeWritesOff();
        await this.#platform.retire(down, workersGone);
        process.exit(0);
      } catch (error) {
        console.error(new Date(), error);
        // With its folder gone, nobody could find this process to end it.
        if (!existsSync(this.#node.layout.state)) process.exit(0);
        await setTimeout(Math.min(FIRST_RETRY_MS * 2 ** tries, MAX_RETRY_MS));
      }
    }
  }
}

async function pour(chunks: AsyncIterable<Buffer>, stream: Duplex, signal: AbortSignal): Promise<void> {
  for await (const chunk of chunks) {
    if (!stream.write(chunk)) await once(stream, "drain", { signal });
  }
}
