import { createHash } from "node:crypto";
import { type Config, loadConfig } from "../config/load.ts";
import type { ConfigSubmission } from "../protocol/submission.ts";
import type { Task } from "../task/types.ts";
import type { Visit } from "./visit.ts";

/** Until it is dealt with, this changes what a command does, so it is said every time. */
const isLasting = (warning: string) => warning.includes("aloft config trust");

/**
 * The settings for one request, with the warnings about them that the user has not seen yet.
 * It refuses the settings, and the fields of the task, that a remote caller may not use.
 */
export async function settingsFor(
  visit: Visit,
  submission?: ConfigSubmission,
  task?: Task,
): Promise<{ config: Config; warnings: string[] }> {
  const { home, world, caller } = visit;
  const loaded = caller.isRemote
    ? await (await import("./access/confine-settings.ts")).confinedSettings(visit, submission, task)
    : { ...loadConfig({ home, submission, taskConfig: task?.config }), lastingWarnings: [] };
  const warnings: string[] = [...loaded.lastingWarnings];
  for (const warning of loaded.warnings) {
    const key = createHash("sha256")
      .update(caller.isRemote ? `${caller.user.id}\0${warning}` : warning)
      .digest("hex");
    if (isLasting(warning) || (await world.store.isFirstTime(key))) warnings.push(warning);
  }
  return { config: loaded.config, warnings };
}
