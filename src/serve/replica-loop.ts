// Drives one replica from its record to its end. Each step reads the record, so it can begin anywhere after a crash.
import { backoffMs } from "../clusters/retry.ts";
import type { Replica } from "../state/service-records.ts";
import { awaitMachines, awaitSending, beginLaunch } from "./replica-launch.ts";
import { drain, remove } from "./replica-removal.ts";
import type { ReplicaStep } from "./replica-step.ts";
import { watch } from "./replica-watch.ts";
import type { Alarm, ServiceTurn } from "./service-turn.ts";

const FIRST_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 60_000;

const STEPS: Record<Exclude<Replica["stage"], "gone">, (step: ReplicaStep) => Promise<void>> = {
  pending: beginLaunch,
  provisioning: awaitMachines,
  sending: awaitSending,
  running: watch,
  draining: drain,
  removing: remove,
};

export async function driveReplica(turn: ServiceTurn, id: number, alarm: Alarm): Promise<void> {
  const { clock, observer, giveWay } = turn.world;
  const contact: ReplicaStep["contact"] = { status: null, misses: 0, judgeAt: null };
  for (let faults = 0; ; ) {
    if (giveWay) await giveWay();
    const signal = alarm.beginStep();
    const replica = turn.replica(id);
    if (!replica || replica.stage === "gone") return;
    try {
      await STEPS[replica.stage]({ turn, world: turn.world, replica, signal, contact });
      faults = 0;
    } catch (error) {
      if (signal.aborted && error === signal.reason) continue;
      observer.bug(error);
      await clock.sleep(backoffMs(faults++, clock.random(), FIRST_PAUSE_MS, MAX_PAUSE_MS));
    }
  }
}
