// Turns a request's body into the order that is stored, refusing at once what could only fail later.
import { admitExec, admitLaunch, admitResize } from "../../clusters/admit.ts";
import { BucketPlanner } from "../../clusters/task-buckets.ts";
import { bindVolumes } from "../../clusters/task-volumes.ts";
import type { AutostopBody, RequestBodies, RequestKind, StopBody } from "../../protocol/api.ts";
import { failure } from "../../protocol/failure.ts";
import type { Order, Shutdown } from "../../state/records.ts";
import { redactedYaml } from "../../task/display.ts";
import type { Autostop } from "../../task/types.ts";
import { standingOf } from "../access/confine.ts";
import { settingsFor } from "../settings.ts";
import type { Visit } from "../visit.ts";
import { execWorkOf, workOf } from "./task-files.ts";

type Prepared = { order: Order; warnings: string[] };

export const ORDERS: {
  [Kind in RequestKind]: (body: RequestBodies[Kind], visit: Visit, cluster: string) => Promise<Prepared>;
} = {
  async launch(body, visit, cluster) {
    const { task, warnings } = admitLaunch(body.task, visit.caller);
    if (body.resize) admitResize(body.task, task);
    const settings = await settingsFor(visit, body.config, task);
    const existing = await visit.world.store.cluster(cluster);
    const bound = await bindVolumes(visit.world.store, task);
    const work = workOf(visit, bound, body, { requestId: body.request_id });
    const plan = await new BucketPlanner(visit.world).plan(work.task, settings.config, existing);
    const flags = { retryUntilUp: !!body.retry_until_up, noSetup: !!body.no_setup, fast: !!body.fast };
    return {
      order: {
        kind: "launch",
        ...work,
        task: plan.task,
        buckets: plan.buckets,
        config: settings.config,
        yaml: redactedYaml(task),
        ...flags,
        resize: body.resize,
      },
      warnings: [...warnings, ...settings.warnings, ...plan.warnings],
    };
  },

  async exec(body, visit) {
    const { task, warnings } = admitExec(body.task, visit.caller);
    if (body.config?.file || body.config?.assignments?.length)
      warnings.push("`exec` runs on the cluster as it is, so it ignores --config.");
    const remote = standingOf(visit.caller);
    return { order: { kind: "exec", ...execWorkOf(visit, task, body), remote }, warnings };
  },

  async start(body, visit) {
    const { idle_minutes: minutes } = body;
    if (minutes === undefined && (body.down || body.wait_for)) {
      throw failure("invalid_request", "`--down` and `--wait-for` need `--idle-minutes-to-autostop`.", {
        code: "usage",
      });
    }
    const autostop = minutes === undefined ? null : (autostopOf({ ...body, idle_minutes: minutes }) ?? "off");
    const { config, warnings } = await settingsFor(visit, body.config);
    return {
      order: { kind: "start", config, autostop, retryUntilUp: !!body.retry_until_up, force: !!body.force },
      warnings,
    };
  },

  // These read no settings: a broken config file must never stand between a user and the off switch.
  stop: async (body) => ({ order: { kind: "stop", ...shutdownOf(body) }, warnings: [] }),
  down: async (body) => ({
    order: { kind: "down", purge: !!body.purge, discardWrites: !!body.discard_writes, ...shutdownOf(body) },
    warnings: [],
  }),
  autostop: async (body) => ({ order: { kind: "autostop", autostop: autostopOf(body) }, warnings: [] }),
};

export function shutdownOf({
  graceful,
  graceful_timeout: timeoutSeconds,
}: Pick<StopBody, "graceful" | "graceful_timeout">): Shutdown {
  return { graceful: graceful ? { timeoutSeconds: timeoutSeconds ?? null } : null };
}

function autostopOf({
  idle_minutes: idleMinutes,
  down = false,
  wait_for: waitFor = "jobs_and_ssh",
}: AutostopBody): Autostop | null {
  return idleMinutes < 0 ? null : { idleMinutes, down, waitFor };
}
