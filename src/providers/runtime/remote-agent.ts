// Runs the agent's program on a node: in one round trip when the runtime is there, after delivering it if not.
import type { Duplex } from "node:stream";
import * as z from "zod";
import { ORDER_DESCRIPTOR, type RemoteCommand, WITH_CONTAINER } from "../../agent/host/remote.ts";
import type { NodeSpec } from "../../agent/node-folder.ts";
import { ignore, Limiter } from "../../base/async.ts";
import { quote, quoteAll } from "../../base/shell.ts";
import { AloftError, FAILURE_CLASSES, failure } from "../../protocol/failure.ts";
import { EVERYWHERE } from "../../protocol/scopes.ts";
import { joinStreams } from "../../transport/child-stream.ts";
import type { Operation, ProviderContext } from "../provider.ts";
import {
  type Channel,
  flowing,
  lastLine,
  ONE_MACHINE,
  readThrough,
  type Session,
  withinTime,
} from "./channel.ts";
import { agentPath, deliverRuntime } from "./deliver.ts";
import { FIND_NODE } from "./platform.ts";

const REPLY_TIMEOUT_MS = 120_000;
/** Removing a node may mean removing millions of files. */
const REMOVAL_TIMEOUT_MS = 60 * 60_000;
/** Between two signs of progress. One layer of an image can be tens of gigabytes. */
const PULL_TIMEOUT_MS = 2 * 60 * 60_000;

const replySchema = z.discriminatedUnion("outcome", [
  z.object({ outcome: z.enum(["done", "no_runtime"]) }),
  z.object({ outcome: z.literal("progress"), message: z.string() }),
  z.object({
    outcome: z.literal("failed"),
    failure: z.object({
      class: z.enum(FAILURE_CLASSES),
      message: z.string(),
      detail: z.string().optional(),
      next: z.string().optional(),
      code: z.string().optional(),
      scope: z.object({ place: z.string() }).optional(),
    }),
  }),
]);

export class RemoteAgent {
  readonly #context: ProviderContext;
  /** Launches that share a machine take turns, and the later ones find the work done. */
  readonly #deliveries = new Map<string, Limiter>();

  constructor(context: ProviderContext) {
    this.#context = context;
  }

  async run(channel: Channel, command: RemoteCommand, operation: Operation): Promise<void> {
    (await this.#start(channel, command, operation)).close();
  }

  /**
   * A byte stream to the agent of the node at `home`. It outlives the operation, and always ends with a cause.
   * With `spec`, the node is made first if it is not there: `settle` on a virtual machine, `occupy` in a pod.
   */
  async connect(
    channel: Channel,
    home: string,
    operation: Operation,
    spec?: NodeSpec,
    making: "settle" | "occupy" = "settle",
  ): Promise<Duplex> {
    const untilConnected = new AbortController();
    const abort = () => untilConnected.abort(operation.signal.reason);
    operation.signal.throwIfAborted();
    operation.signal.addEventListener("abort", abort);
    try {
      const { signal } = untilConnected;
      const { config, container, record, progress } = operation;
      const bound = {
        config,
        container,
        signal,
        record: record.bind(operation),
        progress: progress.bind(operation),
      };
      const command: RemoteCommand = spec ? [making, home, JSON.stringify(spec)] : ["connect", home];
      return streamOf(channel, await this.#start(channel, command, bound));
    } finally {
      operation.signal.removeEventListener("abort", abort);
    }
  }

  async #start(channel: Channel, command: RemoteCommand, operation: Operation): Promise<Session> {
    const session = await this.#tryStart(channel, command, operation);
    if (session) return session;
    const turns = this.#deliveries.get(channel.label) ?? new Limiter(1);
    this.#deliveries.set(channel.label, turns);
    await turns.run(() => deliverRuntime(channel, this.#context, operation));
    const delivered = await this.#tryStart(channel, command, operation);
    if (delivered) return delivered;
    throw failure("system", `Aloft's runtime vanished from ${channel.label} as soon as it was delivered.`, {
      next: "Check that the home folder there keeps its files from one login to the next.",
      scope: ONE_MACHINE,
    });
  }

  /** Undefined if the runtime is missing. */
  async #tryStart(
    channel: Channel,
    command: RemoteCommand,
    operation: Operation,
  ): Promise<Session | undefined> {
    const { signal, container } = operation;
    const agent = agentPath(this.#context);
    // `printf` is the shell's own, so a password in the order is in no command line.
    const order =
      container && `${ORDER_DESCRIPTOR}< <(printf %s ${quote(JSON.stringify(container))}) ${WITH_CONTAINER}`;
    const script = `${FIND_NODE}
[[ $node && -s ${agent} ]] || { echo '{"outcome":"no_runtime"}'; exit; }
cd / && exec "$node" ${agent} ${order ?? ""} ${quoteAll(command)}`;
    signal.throwIfAborted();
    // A create that was cut off would run on, and might finish after the delete that follows it.
    const session = await channel.open(script, command[0] === "create" ? undefined : signal);
    try {
      const usualMs = command[0] === "remove" ? REMOVAL_TIMEOUT_MS : REPLY_TIMEOUT_MS;
      const next = () =>
        withinTime(channel, replyOf(channel, session), container ? PULL_TIMEOUT_MS : usualMs);
      let reply = await next();
      for (; reply.outcome === "progress"; reply = await next())
        operation.progress(`${reply.message} on ${channel.label}`, 0, 0);
      if (reply.outcome === "done") return session;
      if (reply.outcome === "failed") {
        const message = `On ${channel.label}: ${reply.failure.message}`;
        const scope = reply.failure.scope?.place === EVERYWHERE.place ? EVERYWHERE : ONE_MACHINE;
        throw new AloftError({ ...reply.failure, message, scope });
      }
    } catch (error) {
      session.close();
      throw error;
    }
    session.close();
    return undefined;
  }
}

async function replyOf(channel: Channel, session: Session): Promise<z.infer<typeof replySchema>> {
  const line = await readThrough(session.stdout, "\n");
  const ended = line === undefined ? await session.ended : undefined;
  try {
    return replySchema.parse(JSON.parse(line ?? ""));
  } catch {
    throw failure("system", `Aloft's agent failed to run on ${channel.label}.`, {
      detail: ended
        ? (/^\w*Error\b.*/m.exec(ended.stderr)?.[0] ?? lastLine(ended.stderr))
        : lastLine(line ?? ""),
      next: "Remove ~/.aloft-runtime there, and try again.",
      scope: ONE_MACHINE,
    });
  }
}

function streamOf(channel: Channel, session: Session): Duplex {
  const { stdout } = session;
  const drained = new Promise((resolve) =>
    stdout.closed ? resolve(undefined) : stdout.once("close", resolve),
  );
  const stream = joinStreams(flowing(session), session.stdin);
  // The cause may come before the caller has had a turn to listen. It stays in `stream.errored`.
  stream.on("error", ignore).once("close", session.close);
  const agentWentAway = () =>
    failure("unreachable", `The agent on ${channel.label} went away, though the machine can be reached.`, {
      code: "agent_gone",
      next: "Run the command again, which restarts the agent. Its jobs are not lost.",
    });
  session.ended.then(
    () => drained.then(() => stream.destroy(agentWentAway())),
    (error) => stream.destroy(error),
  );
  return stream;
}
