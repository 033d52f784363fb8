// The settings for a request from another machine: the server's own, and over them what the caller may set.
import { isDeepStrictEqual } from "node:util";
import { AloftError } from "../../protocol/failure.ts";
import type { ConfigSubmission } from "../../protocol/submission.ts";
import { Field } from "../../task/document/field.ts";
import { Report } from "../../task/problems.ts";
import { assignmentLayer, fileLayer, type Layer, taskLayer } from "../layers.ts";
import { mergeLayers } from "../load.ts";
import type { Config } from "../schema.ts";
import { SETTING_RULES } from "./classes.ts";
import { type Context, type Objection, type Path, serverOnly } from "./objection.ts";
import { withMainContainerNamed } from "./pods.ts";
import { configOf, type Setting, settingsIn } from "./settings.ts";

export interface RemoteRequest {
  context: Context;
  isAdmin: boolean;
  submission?: ConfigSubmission;
  taskConfig?: Record<string, unknown>;
}

export interface RemoteSettings {
  config: Config;
  /** The keys that the caller could set only as an admin. */
  powers: string[];
  warnings: string[];
  /** Of settings that were left out, so that a launch differs from what the caller's files say. */
  lastingWarnings: string[];
}

const REASONS = {
  admin: "Only an admin may set this on this server.",
  server: "Only the server's own config may set this, since it concerns the server's machine.",
};
const CATALOG_IGNORED = "ALOFT_CATALOG_DIR is ignored, since the server uses its own prices.";

export const reasonOf = ({ needs, reason }: Objection) => reason ?? REASONS[needs];

/** What was asked for by name is refused. What only lies about on the caller's machine is left out, with a warning. */
export function loadRemoteConfig(request: RemoteRequest): RemoteSettings {
  const { context, submission = {}, taskConfig } = request;
  const { user, own, project, trusts_project: isTrusted, file, assignments } = submission;
  const judge = new Judge(request);
  const ambient = [
    user && fileLayer(user, "skypilot"),
    own && fileLayer(own, "aloft"),
    project && fileLayer(project, isTrusted ? "trusted_project" : "untrusted_project"),
  ].flatMap((layer) => (layer ? judge.admit(layer, "ambient") : []));
  const [task, ...flags] = [
    taskConfig && taskLayer(taskConfig),
    file && fileLayer(file, "aloft"),
    assignments && assignmentLayer(assignments),
  ].map((layer) => layer && judge.admit(layer, "explicit"));
  judge.throwIfRefused();

  const layers = [...ambient, task, ...flags].filter((layer) => layer !== undefined);
  return {
    config: mergeLayers([{ config: context.server }, ...layers], task),
    powers: [...judge.powers],
    warnings: [
      ...layers.flatMap((layer) => layer.warnings),
      ...judge.notices.warnings,
      ...(submission.catalog_dir === undefined ? [] : [CATALOG_IGNORED]),
    ],
    lastingWarnings: judge.report.warnings,
  };
}

class Judge {
  readonly powers = new Set<string>();
  readonly report = new Report("forbidden");
  readonly notices = new Report("forbidden");
  readonly #request: RemoteRequest;
  readonly #serversOwn: Map<string, unknown>;

  constructor(request: RemoteRequest) {
    this.#request = request;
    const settings = settingsIn(request.context.server);
    this.#serversOwn = new Map(settings.map(({ path, value }) => [JSON.stringify(path), value]));
  }

  admit(layer: Layer, kind: "ambient" | "explicit"): Layer {
    const kept = settingsIn(layer.config).flatMap((setting): Setting[] => {
      const objections = this.#objectionsTo(setting);
      if (objections.length === 0) {
        const isPod = setting.key.endsWith(".pod_config") && !this.#request.isAdmin;
        return [isPod ? { ...setting, value: withMainContainerNamed(setting.value) } : setting];
      }
      // A team often hands out the file that its server has.
      const isSame = isDeepStrictEqual(this.#serversOwn.get(JSON.stringify(setting.path)), setting.value);
      if (kind === "ambient" && isSame) return [];
      const standing = objections.filter(({ needs }) => needs === "server" || !this.#request.isAdmin);
      if (standing.length === 0) {
        this.powers.add(`\`${setting.key}\``);
        return [setting];
      }
      for (const objection of standing) this.#blame(layer, setting, objection, kind);
      return [];
    });
    return { ...layer, config: configOf(kept) };
  }

  throwIfRefused(): void {
    if (!this.report.hasErrors) return;
    throw new AloftError({
      ...this.report.toError().failure,
      class: "permission",
      next: "Leave that out, or ask an admin to put it in the server's own config.",
    });
  }

  #objectionsTo({ path, key, value }: Setting): Objection[] {
    const objections = (SETTING_RULES.get(key) ?? serverOnly)(value, { ...this.#request.context, key });
    // A workspace's settings beat the limits beside it.
    return objections.length === 0 && path[0] === "workspaces" ? [{ path: [], needs: "admin" }] : objections;
  }

  #blame({ tree }: Layer, setting: Setting, objection: Objection, kind: "ambient" | "explicit"): void {
    const fieldIn = (report: Report) =>
      fieldAt(Field.root(tree, report), [...setting.path, ...objection.path]);
    if (kind === "explicit") {
      fieldIn(this.report).error(reasonOf(objection));
      return;
    }
    const isAboutMachine = SETTING_RULES.get(setting.key) === serverOnly;
    const what = objection.path.length > 0 ? `All of this file's \`${setting.key}\`` : "It";
    fieldIn(isAboutMachine ? this.notices : this.report).warn(`${reasonOf(objection)} ${what} is ignored.`);
  }
}

const fieldAt = (root: Field, path: Path) => path.reduce<Field>((field, step) => field.get(step), root);
