import { expandHome } from "../base/files.ts";
import { homeLayout } from "../base/home.ts";
import type { ConfigSubmission } from "../protocol/submission.ts";
import { readSourceFileIfExists } from "../task/text.ts";
import { collectCatalog } from "./collect.ts";
import { assignmentLayer, fileLayer, taskLayer } from "./layers.ts";
import { mergeSettings } from "./merge.ts";
import type { Config } from "./schema.ts";
import { isTrusted } from "./trust.ts";

export type { Config } from "./schema.ts";
export { unhonouredKeys } from "./unhonoured.ts";

export interface ConfigRequest {
  home: string;
  submission?: ConfigSubmission;
  /** A task's own `config` section. */
  taskConfig?: Record<string, unknown>;
}

/** The settings for one request. Files are read every time, so an edit applies at once. */
export function loadConfig({ home, submission = {}, taskConfig }: ConfigRequest): {
  config: Config;
  warnings: string[];
} {
  const { project, file, assignments, catalog_dir: dir } = submission;
  const user = submission.user ?? readSourceFileIfExists(expandHome("~/.sky/config.yaml"));
  const own = readSourceFileIfExists(homeLayout(home).config);
  const task = taskConfig && taskLayer(taskConfig);
  const layers = [
    user && fileLayer(user, "skypilot"),
    own && fileLayer(own, "aloft"),
    project && fileLayer(project, isTrusted(home, project) ? "trusted_project" : "untrusted_project"),
    task,
    file && fileLayer(file, "aloft"),
    dir === undefined ? undefined : { config: { catalog: { dir } }, warnings: [] },
    assignments && assignmentLayer(assignments),
  ].filter((layer) => layer !== undefined);
  return { config: mergeLayers(layers, task), warnings: layers.flatMap((layer) => layer.warnings) };
}

/** For what the server does by itself or for remote callers, where its own variable counts. */
export function loadServersConfig(home: string): ReturnType<typeof loadConfig> {
  return loadConfig({ home, submission: collectCatalog(process.env, ".") });
}

/** A copy, because the layers are cached. `task` is the one among them that is a task's own. */
export function mergeLayers(layers: { config: Config }[], task: { config: Config } | undefined): Config {
  return structuredClone(
    layers.reduce<Config>(
      (merged, layer) =>
        mergeSettings(merged, layer === task ? intoEachContext(layer.config, merged) : layer.config),
      {},
    ),
  );
}

/** A task cannot name contexts, and what it sets must hold over what the config sets for one. */
function intoEachContext(task: Config, below: Config): Config {
  const { kubernetes } = task;
  const contexts = Object.keys(below.kubernetes?.context_configs ?? {});
  if (!kubernetes || contexts.length === 0) return task;
  const byContext = Object.fromEntries(contexts.map((name) => [name, kubernetes]));
  return { ...task, kubernetes: { ...kubernetes, context_configs: byContext } };
}
