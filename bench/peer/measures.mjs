// Each measure yields figures: `{name, unit, skypilot, aloft, goal, runs}`, where `goal` is the least ratio.
import { dryRun, dryRunCold, gpus, help, pipeline, status } from "./measure-planning.mjs";
import { exec, launch, manyClusters, podMemory, recovery, serverMemory } from "./measure-pods.mjs";
import { installedSize } from "./sizes.mjs";

/** In the order in which they run: the servers are not restarted between `dryrun` and `memory`. */
export const MEASURES = {
  size: installedSize,
  help,
  "dryrun-cold": dryRunCold,
  dryrun: dryRun,
  status,
  gpus,
  pipeline,
  launch,
  exec,
  "pod-memory": podMemory,
  memory: serverMemory,
  "status-many": manyClusters,
  recovery,
};
