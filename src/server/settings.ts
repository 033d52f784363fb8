import { createHash } from "node:crypto";
import { type Config, loadConfig } from "../config/load.ts";
import type { ConfigSubmission } from "../protocol/submission.ts";
import type { Task } from "../task/types.ts";
import type { Visit } from "./visit.ts";

/** Until it is dealt with, this changes what a command does, so it is said every time. */
const isLasting = (warning: string) => warning.includes("aloft config trust");

/** The settings for one request, with the warnings about them that the user has not seen yet. */
export async function settingsFor(
  { home, world }: Visit,
  submission?: ConfigSubmission,
  task?: Task,
): Promise<{ config: Config; warnings: string[] }> {
  const { config, warnings: all } = loadConfig({ home, submission, taskConfig: task?.config });
  const warnings: string[] = [];
  for (const warning of all) {
    const key = createHash("sha256").update(warning).digest("hex");
    if (isLasting(warning) || (await world.store.isFirstTime(key))) warnings.push(warning);
  }
  return { config, warnings };
}
