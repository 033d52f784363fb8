// Where each task of a file would run. Nothing is created or changed.
import type { Config } from "../config/load.ts";
import { type Placement, placePipeline, placeTogether, type Stage } from "../planner/pipeline.ts";
import type { Option } from "../planner/rank.ts";
import { AloftError, type Failure, withMissingPricesOnce } from "../protocol/failure.ts";
import type { Providers } from "../providers/registry.ts";
import type { Task, TaskFile } from "../task/types.ts";
import { launchFailure } from "./launch-failure.ts";
import { egressRates, mustStop, survey } from "./survey.ts";

export interface PlannedTask extends Placement {
  task: Task;
  /** The choice, then where failover would go. */
  options: Option[];
}

export interface Plan {
  tasks: PlannedTask[];
  /** Places that might have served, but could not be used or looked at. */
  skipped: Failure[];
  notes: string[];
}

/** Throws, with the reason, if a task fits nowhere. `priceOn` is as for `survey`. */
export async function planTasks(
  providers: Providers,
  kind: TaskFile["kind"],
  tasks: { task: Task; config: Config }[],
  priceOn?: string[],
): Promise<Plan> {
  const stages = await Promise.all(
    tasks.map(async ({ task, config }) => ({
      task,
      ...(await survey(providers, { ...task, mustStop: mustStop(task) }, config, priceOn)),
    })),
  );
  const notes = [...new Set(stages.flatMap((stage) => stage.notes))];
  const stuck = stages.find((stage) => stage.options.length === 0);
  if (stuck) {
    const cause = nothingFits(providers, withMissingPricesOnce(stuck.rejections), priceOn);
    const which = kind === "task" ? "" : `Task ${stuck.task.name ?? stages.indexOf(stuck) + 1}: `;
    const detail = [cause.detail ?? [], stuck.notes].flat().join("\n") || undefined;
    throw new AloftError({ ...cause, message: which + cause.message, detail });
  }

  const rates = egressRates(providers);
  const apart = (all: Stage[]) => all.flatMap((stage) => placePipeline([stage], rates));
  const together = kind === "job_group" ? placeTogether(stages, rates) : placePipeline(stages, rates);
  if (!together) notes.push("No region can hold every task of the group, so each is placed on its own.");
  const planned = (together ?? apart(stages)).flatMap((placement, index) => {
    const stage = stages[index];
    if (!stage) return [];
    const fallbacks = stage.options.filter((option) => option !== placement.choice);
    return [{ ...placement, task: stage.task, options: [placement.choice, ...fallbacks] }];
  });
  const skipped = stages.flatMap((stage) => stage.rejections).filter((why) => why.class !== "infeasible");
  return { tasks: planned, skipped, notes };
}

function nothingFits(providers: Providers, rejections: Failure[], priceOn: string[] | undefined): Failure {
  const cause = launchFailure(providers, [], rejections);
  if (!priceOn) return cause;
  const names = priceOn.map((cloud) => providers.displayName(cloud)).join(", ");
  return {
    ...cause,
    ...(rejections.length > 1 && { message: `Nothing on ${names} can run the task.` }),
    ...(cause.class === "infeasible" && {
      next: "Ask for other resources. `aloft gpus list` shows the GPUs.",
    }),
  };
}
