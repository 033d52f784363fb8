// The settings of a remote caller. Only a team's server loads this.
import { setImmediate } from "node:timers/promises";
import { loadServersConfig } from "../../config/load.ts";
import { loadRemoteConfig, type RemoteSettings } from "../../config/remote/load.ts";
import { contextOf } from "../../config/remote/settings.ts";
import { AloftError, failure } from "../../protocol/failure.ts";
import type { ConfigSubmission } from "../../protocol/submission.ts";
import type { Task } from "../../task/types.ts";
import type { Visit } from "../visit.ts";
import { confineTask } from "./confine-task.ts";

export async function confinedSettings(
  visit: Visit,
  submission: ConfigSubmission | undefined,
  task: Task | undefined,
): Promise<Omit<RemoteSettings, "powers">> {
  // Others are answered between the tasks of a pipeline.
  await setImmediate();
  const isAdmin = visit.caller.role === "admin";
  const { allowed_webhooks: webhooks, shared_store_logins: sharedStores = [] } = visit.settings;
  const own = serversOwn(visit.home, isAdmin);
  const context = contextOf(own.config, webhooks);
  const ofTask = task ? await confineTask(visit, task, context) : [];
  const loaded = loadRemoteConfig({ context, isAdmin, submission, taskConfig: task?.config });
  const powers = [...ofTask, ...loaded.powers];
  return {
    config: { ...loaded.config, remote: { isAdmin, powers, sharedStores } },
    warnings: [...(isAdmin ? own.warnings : []), ...loaded.warnings],
    lastingWarnings: loaded.lastingWarnings,
  };
}

/** A mistake in the server's files is quoted to admins alone. */
function serversOwn(home: string, isAdmin: boolean): ReturnType<typeof loadServersConfig> {
  try {
    return loadServersConfig(home);
  } catch (error) {
    if (isAdmin || !(error instanceof AloftError)) throw error;
    throw failure("system", "The server's own config has a mistake in it.", {
      next: "Ask an admin to run `aloft check`, which shows it.",
    });
  }
}
