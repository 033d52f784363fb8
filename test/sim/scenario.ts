import { expect, test } from "vitest";
import type { Call } from "./frame/faults.ts";
import { SimJobUser } from "./frame/job-user.ts";
import { SimServiceUser } from "./frame/service-user.ts";
import type { Simulation } from "./frame/simulation.ts";
import { SimUser } from "./frame/user.ts";
import { simulationOf } from "./run.ts";

export interface Stage {
  sim: Simulation;
  user: SimUser;
  jobs: SimJobUser;
  serve: SimServiceUser;
  /** Where each such call has gone so far, as `east-a small`. */
  calls(call: Call): string[];
}

/** A scripted story in virtual time. The invariants hold throughout it, and it must settle afterwards. */
export function scenario(name: string, story: (stage: Stage) => Promise<void>): void {
  test(name, () => play(story));
}

export function jobScenario(name: string, story: (stage: Stage) => Promise<void>): void {
  test(name, () => play(story, { hasJobs: true }));
}

export function serviceScenario(name: string, story: (stage: Stage) => Promise<void>): void {
  test(name, () => play(story, { hasServices: true }));
}

export async function play(
  story: (stage: Stage) => Promise<void>,
  {
    hasJobs = false,
    hasServices = false,
    hasBuckets = false,
    hours,
  }: { hasJobs?: boolean; hasServices?: boolean; hasBuckets?: boolean; hours?: number } = {},
): Promise<void> {
  const sim = await simulationOf(1, { hasJobs, hasServices });
  sim.hasBuckets = hasBuckets;
  const made: { call: Call; where: string }[] = [];
  sim.events.on("call", ({ call, cloud, region, zone, instanceType }) => {
    made.push({ call, where: [zone ?? region ?? cloud, instanceType].join(" ").trim() });
  });
  const calls = (call: Call) => made.filter((one) => one.call === call).map((one) => one.where);
  try {
    await sim.run(async () => {
      const users = {
        user: new SimUser(sim, "user"),
        jobs: new SimJobUser(sim),
        serve: new SimServiceUser(sim),
      };
      await story({ sim, ...users, calls });
      await sim.settle();
    }, hours);
  } catch (error) {
    console.log(sim.trace.slice(-60).join("\n"));
    throw error;
  }
}

/** Plays the story once for each write and call that the server makes during `crashing`, and kills it there. */
export async function playWithEachCrash(
  story: (stage: Stage & { crashing }) => Promise<void>,
): Promise<void> {
  let crashes = 0;
  for (let step = 0; step === crashes; step++) {
    await play((stage) => {
      const { sim } = stage;
      async function crashing(command) {
        let steps = 0;
        sim.crashesAt = () => steps++ === step;
        sim.events.once("crash", () => crashes++);
        const outcome = await command();
        sim.crashesAt = () => false;
        return outcome;
      }
      return story({ ...stage, crashing });
    });
  }
  expect(crashes).toBeGreaterThan(10);
}
