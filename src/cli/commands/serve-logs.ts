import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import type { Client } from "../../client/client.ts";
import { AloftError, failure, isFailure, summarize } from "../../protocol/failure.ts";
import { REPLICA_JOB, type ReplicaInfo } from "../../protocol/services.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { nowSeconds, timestamp } from "../output/format.ts";
import { plainTimelineLine } from "../output/timeline.ts";
import type { Ui } from "../output/ui.ts";
import { logsFolder, saveLog } from "../saved-logs.ts";

interface LogsFlags {
  follow?: boolean;
  tail?: number;
  controller?: boolean;
  loadBalancer?: boolean;
  syncDown?: boolean;
}

interface Reading {
  aloft: Client;
  ui: Ui;
  name: string;
  follow: boolean;
  /** 0 for all. */
  tail: number;
}

type Target = "controller" | "load_balancer" | number;

const POLL_MS = 1000;

export async function logs(ui: Ui, [name = "", ...words]: string[], flags: LogsFlags): Promise<number> {
  const bad = words.find((word) => !/^\d{1,15}$/.test(word));
  if (bad !== undefined) throw usageError(`${JSON.stringify(bad)} is not the id of a replica.`);
  const targets: Target[] = [...new Set(words.map(Number))];
  if (flags.controller) targets.push("controller");
  if (flags.loadBalancer) targets.push("load_balancer");
  const follow = (flags.follow ?? true) && flags.tail === undefined && !flags.syncDown;
  const reading = { aloft: connect(), ui, name, follow, tail: flags.tail ?? 0 };
  if (flags.syncDown) return syncDown(reading, targets);

  const [target, another] = targets;
  if (target === undefined || another !== undefined)
    throw usageError(
      "Give one replica's id, --controller or --load-balancer.",
      "--sync-down saves several logs.",
    );
  for await (const chunk of read(reading, target)) {
    await ui.results.write(chunk);
    if (ui.results.isClosed) break;
  }
  ui.report({ name, target });
  return EXIT.success;
}

function read(reading: Reading, target: Target): AsyncGenerator<string | Buffer> {
  if (target === "controller") return timeline(reading);
  return target === "load_balancer" ? balancerLog(reading) : replicaLog(reading, target);
}

function lastLines(log: Buffer, count: number): Buffer {
  if (count === 0) return log;
  return Buffer.from(
    log
      .toString("latin1")
      .split(/(?<=\n)/)
      .slice(-count)
      .join(""),
    "latin1",
  );
}

async function* timeline({ aloft, name, follow, tail }: Reading) {
  for (let last = 0; ; await setTimeout(POLL_MS)) {
    const { events, status } = await aloft.services.why(name);
    for (const event of events.filter(({ id }) => id > last).slice(-tail))
      yield `${plainTimelineLine(event)}\n`;
    last = events.at(-1)?.id ?? last;
    if (!follow || status === "TERMINATED") return;
  }
}

async function* balancerLog({ aloft, name, follow, tail }: Reading) {
  let seen = await aloft.services.balancerLog(name);
  yield lastLines(seen, tail);
  while (follow) {
    await setTimeout(POLL_MS);
    const log = await aloft.services.balancerLog(name).catch((error) => {
      if (!isFailure(error, "not_found")) throw error;
    });
    if (!log) return;
    // The balancer starts its log anew when that has grown too large.
    yield log.subarray(0, seen.length).equals(seen) ? log.subarray(seen.length) : log;
    seen = log;
  }
}

async function replicasOf({ aloft, name }: Reading): Promise<ReplicaInfo[]> {
  const service = (await aloft.services.status([name])).services.find((one) => one.name === name);
  if (service) return service.replica_info;
  throw failure("not_found", `There is no service named ${name}.`, { next: "Run `aloft serve status`." });
}

async function* replicaLog(reading: Reading, id: number): AsyncGenerator<Buffer, void, void> {
  const { aloft, ui, name, follow, tail } = reading;
  for (let isFirst = true; ; isFirst = false) {
    const replica = (await replicasOf(reading)).find(({ replica_id }) => replica_id === id);
    if (!replica) {
      throw failure("not_found", `Service ${name} has no replica ${id}.`, {
        next: `\`aloft serve status ${name}\` lists its replicas, and \`aloft why ${name}\` what became of others.`,
      });
    }
    if (replica.log === "kept") return yield lastLines(await aloft.services.keptLog(name, id), tail);
    if (replica.log === "cluster") return yield* liveLog(reading, replica);
    if (isFirst)
      ui.say(`Replica ${id} is ${replica.status}, and has no log. ${replica.failure_reason ?? ""}`.trim());
    if (!follow || !["PENDING", "PROVISIONING"].includes(replica.status)) return;
    await setTimeout(POLL_MS);
  }
}

async function* liveLog({ aloft, ui, follow, tail }: Reading, replica: ReplicaInfo) {
  try {
    yield* aloft.logs(replica.name, REPLICA_JOB, { follow, tail: tail || undefined });
  } catch (error) {
    if (!isFailure(error, "not_found", "conflict")) throw error;
    ui.say(`Replica ${replica.replica_id} has gone.`);
  }
}

/** One log that cannot be had stops no other. */
async function syncDown(reading: Reading, chosen: Target[]): Promise<number> {
  const { ui, name } = reading;
  const withLogs = (await replicasOf(reading)).filter(({ log }) => log).map(({ replica_id: id }) => id);
  const targets: Target[] = chosen.length > 0 ? chosen : ["controller", "load_balancer", ...withLogs];
  const folder = logsFolder("service", `${name}_${timestamp(nowSeconds()).replace(/\D/g, "-")}`);
  let exitCode: number = EXIT.success;
  for (const target of targets) {
    const file = typeof target === "number" ? `replica-${target}.log` : `${target}.log`;
    try {
      await saveLog(ui, join(folder, file), read(reading, target));
    } catch (error) {
      if (!(error instanceof AloftError)) throw error;
      ui.warn([`${file} was not saved: ${summarize(error.failure)}`]);
      exitCode = EXIT.failure;
    }
  }
  ui.report({ [name]: folder }, () => [`Service ${name} logs: ${folder}`]);
  return exitCode;
}
