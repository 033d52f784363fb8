import { loadSubmission } from "../../clusters/admit.ts";
import { planTasks } from "../../clusters/plan-tasks.ts";
import { BucketPlanner } from "../../clusters/task-buckets.ts";
import { bindVolumes } from "../../clusters/task-volumes.ts";
import { summarize } from "../../protocol/failure.ts";
import type { PlanBody, PlanReport } from "../../protocol/planning.ts";
import type { Providers } from "../../providers/registry.ts";
import { settingsFor } from "../settings.ts";
import { knownCloud } from "../typed-infra.ts";
import { dollars, planRow } from "../views/offers.ts";
import type { Visit } from "../visit.ts";
import { forPlanning } from "./task-files.ts";

export async function plan(visit: Visit, body: PlanBody): Promise<PlanReport> {
  const { providers, store } = visit.world;
  const priceOn = body.clouds && [
    ...new Set(body.clouds.flatMap((typed) => cloudsMeantBy(providers, typed))),
  ];
  const file = loadSubmission(body.task, visit.caller);
  const planner = new BucketPlanner(visit.world);
  const tasks = [];
  for (const written of file.tasks) {
    const { config, warnings } = await settingsFor(visit, body.config, written);
    // Prices are asked of clouds that need not be set up, and so need have no volume or bucket.
    const plan = priceOn
      ? { task: { ...written, volumes: [] }, notes: [], warnings: [] }
      : await planner.plan(forPlanning(visit, await bindVolumes(store, written)), config);
    tasks.push({ task: plan.task, config, notes: plan.notes, warnings: [...warnings, ...plan.warnings] });
  }
  const planned = await planTasks(providers, file.kind, tasks, priceOn);
  const rows = planned.tasks.map(({ task, choice, options, egressCost }) => ({
    name: task.name,
    num_nodes: task.numNodes,
    choice: planRow(providers, choice.offer, task.numNodes),
    candidates: options.map(({ offer }) => planRow(providers, offer, task.numNodes)),
    egress_cost: dollars(egressCost),
  }));
  const warnings = [
    ...file.warnings,
    ...tasks.flatMap((settings) => settings.warnings),
    ...planned.skipped.map((reason) => `Skipped: ${summarize(reason)}`),
  ];
  return {
    kind: file.kind,
    name: file.name,
    tasks: rows,
    total_cost: dollars(rows.reduce((sum, row) => sum + row.choice.hourly_cost + row.egress_cost, 0)),
    notes: [...new Set([...planned.notes, ...tasks.flatMap(({ notes }) => notes)])],
    warnings: [...new Set(warnings)],
  };
}

function cloudsMeantBy(providers: Providers, typed: string): string[] {
  if (typed.toLowerCase() === "all") return providers.priced.map((rules) => rules.cloud);
  return [knownCloud(providers, typed)];
}
