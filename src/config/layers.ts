// Reads one layer of settings, under the rules for where it came from.
import type { SourceText } from "../protocol/submission.ts";
import { Field } from "../task/document/field.ts";
import type { Tag } from "../task/document/forms.ts";
import { MAX_DEPTH } from "../task/document/limits.ts";
import { parseYaml, reportDuplicates } from "../task/document/parse.ts";
import { read } from "../task/document/read.ts";
import { conceal, fromPlain, holdsSecrets, type MapNode, mapNode, type Node } from "../task/document/tree.ts";
import { Report } from "../task/problems.ts";
import { type Config, configSchema } from "./schema.ts";
import { openSettings } from "./settings-file.ts";

export interface Layer {
  config: Config;
  warnings: string[];
  /** As it was written, to blame a key on its line. */
  tree: Node;
}

export type FileKind = "aloft" | "skypilot" | "trusted_project" | "untrusted_project";

const MAX_CACHED_FILES = 32;
const MAX_CACHED_LENGTH = 256 * 1024;
const cache = new Map<string, Layer>();

/** Most requests bring the same few files, so each text is parsed once. */
export function fileLayer(source: SourceText, kind: FileKind): Layer {
  if (source.text.length > MAX_CACHED_LENGTH) return readFile(source, kind);
  const key = `${kind}\0${source.file}\0${source.text}`;
  const layer = cache.get(key) ?? readFile(source, kind);
  if (cache.size >= MAX_CACHED_FILES) cache.clear();
  cache.set(key, layer);
  return layer;
}

function readFile(source: SourceText, kind: FileKind): Layer {
  const root = openSettings(source, new Report("invalid_config"), kind === "aloft" ? "error" : "warning");
  const server = root.get("api_server");
  if (kind === "skypilot" && root.node?.kind === "map" && server.isSet) {
    server.warn("This is for SkyPilot's server, which Aloft never uses.");
    root.node.entries.delete("api_server");
  }
  return readLayer(root, kind);
}

export function taskLayer(taskConfig: Record<string, unknown>): Layer {
  const tree = fromPlain(taskConfig, { flag: "the task's config", withPath: true });
  return readLayer(Field.root(tree, new Report("invalid_config")), "aloft");
}

const FLAG = { flag: "--config", withPath: true };

/** The pairs make one layer, since a key may require another. */
export function assignmentLayer(assignments: string[]): Layer {
  const report = new Report("invalid_config");
  const tree = mapNode(FLAG, []);
  for (const assignment of assignments) {
    const split = assignment.indexOf("=");
    const path = assignment.slice(0, Math.max(split, 0));
    const keys = path.split(".");
    if (keys.includes("") || keys.length > MAX_DEPTH) {
      report.error(FLAG, path, "Expected KEY=VALUE, as in provision.ssh_timeout=30.");
      continue;
    }
    const value = parseValue(assignment.slice(split + 1), path, report);
    if (value && keys.some(holdsSecrets)) conceal(value);
    if (value) assign(tree, keys, value);
  }
  return readLayer(Field.root(tree, report), "aloft");
}

function parseValue(text: string, path: string, report: Report): Node | undefined {
  const parsed = parseYaml({ file: "", text }, report, FLAG, path);
  reportDuplicates(parsed, report, "error");
  if (parsed.outcome === "parsed" && parsed.documents.length !== 1)
    report.error(FLAG, path, "Give one value after =.");
  return parsed.documents[0];
}

function assign(tree: MapNode, [key = "", ...rest]: string[], value: Node): void {
  let node = value;
  if (rest.length > 0) {
    const existing = tree.entries.get(key)?.node;
    node = existing?.kind === "map" ? existing : mapNode(FLAG, []);
    assign(node, rest, value);
  }
  tree.entries.set(key, { keyOrigin: FLAG, node });
}

const NO_PRIVATE_WORKSPACES =
  "On a team's server, every user can launch in the one workspace, and see all of it.";
const INSTEAD: Record<string, string> = {
  db: "Set `database_url` in ALOFT_HOME/server.yaml, and run `aloft api move-db`.",
  api_server: "`aloft api login` chooses a server.",
  rbac: "`aloft users set` gives a user their role.",
};

function readLayer(root: Field, kind: FileKind): Layer {
  const keep = (tag: Tag, field: Field) => {
    if (tag === "machinery") {
      const [section = ""] = field.path.split(".");
      const advice = /^workspaces\.[^.]+\.[^.]+$/.test(field.path) ? NO_PRIVATE_WORKSPACES : INSTEAD[section];
      const ignored = "This only tunes a part of SkyPilot that Aloft does not have, and is ignored.";
      field.warn(advice ? `${ignored} ${advice}` : ignored);
      return false;
    }
    if (kind !== "untrusted_project") return true;
    field.warn(
      "A project can set this only once you trust it, so it is ignored. Read the file, then run `aloft config trust`.",
    );
    return false;
  };
  const config =
    read(configSchema, root, { keep, unknownKeys: kind === "aloft" ? "error" : "warning" }) ?? {};
  root.report.throwIfInvalid();
  return { config, warnings: root.report.warnings, tree: root.node ?? mapNode(FLAG, []) };
}
