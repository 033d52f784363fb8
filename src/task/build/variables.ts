// A task's envs and secrets, and their substitution into the sections that take it.
import type { Field } from "../document/field.ts";
import { MAX_EXPANDED_LENGTH } from "../document/limits.ts";
import { read } from "../document/read.ts";
import type { MapEntry, MapNode, Node, ScalarNode } from "../document/tree.ts";
import {
  SECRET_REFERENCE,
  SUBSTITUTED_SECTIONS,
  secrets,
  type TaskFields,
  variables,
} from "../schema/task.ts";
import type { ManagedSecret } from "../types.ts";
import type { Flags } from "./flags.ts";

const DOCKER_LOGIN = ["SKYPILOT_DOCKER_USERNAME", "SKYPILOT_DOCKER_PASSWORD", "SKYPILOT_DOCKER_SERVER"];
const REFERENCE = /\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))/g;

/** Null marks a required variable that nothing supplied. */
type Values = Map<string, string | null>;

export interface Variables {
  envs: Values;
  secrets: Values;
  /** The `secrets:NAME` entries. */
  references: string[];
}

export function resolveVariables(at: Field, flags: Flags): Variables {
  const declared = read(secrets, at.get("secrets")) ?? {};
  const result: Variables = {
    envs: new Map(Object.entries(read(variables, at.get("envs")) ?? {})),
    secrets: new Map(),
    references: Array.isArray(declared) ? declared : [],
  };
  for (const [name, value] of Array.isArray(declared) ? [] : Object.entries(declared)) {
    if (!SECRET_REFERENCE.test(name)) result.secrets.set(name, value);
    else if (value === null) result.references.push(name);
    else at.get("secrets").get(name).error("A reference to a secret store cannot have a value.");
  }
  // What the task declares secret stays secret, even when --env or --env-file supplies it.
  for (const [name, value] of Object.entries(flags.envs)) {
    (result.secrets.has(name) ? result.secrets : result.envs).set(name, value);
  }
  for (const [name, value] of Object.entries(flags.secrets)) result.secrets.set(name, value);
  for (const name of result.secrets.keys()) if (result.envs.get(name) === null) result.envs.delete(name);

  checkVariables(result.envs, at.get("envs"), "--env");
  checkVariables(result.secrets, at.get("secrets"), "--secret");
  return result;
}

function checkVariables(values: Values, at: Field, flag: string): void {
  for (const [name, value] of values) {
    if (value !== null) continue;
    const ways =
      flag === "--secret"
        ? `--secret ${name} to copy your variable, or --secret ${name}=VALUE`
        : `${flag} ${name}=VALUE, or write one here ("" is a valid value)`;
    at.get(name).error(`This needs a value. Pass ${ways}.`);
  }
  const present = DOCKER_LOGIN.find((name) => values.has(name));
  const missing = DOCKER_LOGIN.filter((name) => !values.has(name));
  if (present === undefined || missing.length === 0) return;
  const message = `A registry login also needs ${missing.join(" and ")}, all in envs or all in secrets.`;
  if (at.get(present).node) at.get(present).error(message);
  else at.report.error({ flag, withPath: true }, present, message);
}

export function toRecord(values: Values): Record<string, string> {
  return Object.fromEntries([...values].map(([name, value]) => [name, value ?? ""]));
}

export function buildManagedSecrets(
  references: string[],
  listed: TaskFields["managed_secrets"] = [],
): ManagedSecret[] {
  const fromReferences = references.map((reference) => managedSecret(reference.slice("secrets:".length)));
  const fromList = listed.flatMap((entry) =>
    typeof entry === "string"
      ? managedSecret(entry)
      : Object.entries(entry).map(([name, { mount_path }]) => managedSecret(name, mount_path)),
  );
  return [...fromReferences, ...fromList];
}

function managedSecret(typed: string, mountPath: string | null = null): ManagedSecret {
  const scope = (["personal", "workspace", "global"] as const).find((name) => typed.startsWith(`${name}.`));
  return { name: scope ? typed.slice(scope.length + 1) : typed, scope: scope ?? null, mountPath };
}

/** Replaces `$NAME` and `${NAME}` in one pass. Other names, and other forms, stay as written. */
export class Substitution {
  private addedLength = 0;

  /** A copy of the task's tree, since an anchor may also be used in a section that takes no variables. */
  apply(task: MapNode, at: Field, values: Variables): MapNode {
    const entries = new Map(task.entries);
    for (const [key, entry] of task.entries) {
      if (SUBSTITUTED_SECTIONS.includes(key))
        entries.set(key, { ...entry, node: this.node(entry.node, at.get(key), values) });
    }
    return { ...task, entries };
  }

  private node(node: Node, at: Field, values: Variables): Node {
    if (node.kind === "list") {
      return { ...node, items: node.items.map((item, index) => this.node(item, at.get(index), values)) };
    }
    if (node.kind === "scalar") {
      return typeof node.value === "string" ? { ...node, ...this.text(node.value, at, values) } : node;
    }
    const entries = new Map<string, MapEntry>();
    for (const [label, entry] of node.entries) {
      const key = this.text(label, at.get(label), values);
      if (key.broken) continue;
      if (entries.has(key.text)) at.get(label).error("This key repeats another once variables are replaced.");
      entries.set(key.text, { ...entry, label, node: this.node(entry.node, at.get(label), values) });
    }
    return { ...node, entries };
  }

  private text(typed: string, at: Field, { envs, secrets }: Variables) {
    const marks: Pick<ScalarNode, "secret" | "broken"> = {};
    const text = typed.replace(REFERENCE, (written, braced: string | undefined, bare: string) => {
      const name = braced ?? bare;
      const value = (secrets.has(name) ? secrets : envs).get(name);
      if (value === undefined) return written;
      if (secrets.has(name)) marks.secret = true;
      if (value !== null && this.hasRoomFor(value, at)) return value;
      marks.broken = true;
      return "";
    });
    return { ...marks, text, value: text };
  }

  private hasRoomFor(value: string, at: Field): boolean {
    if (this.addedLength > MAX_EXPANDED_LENGTH) return false;
    this.addedLength += value.length;
    if (this.addedLength <= MAX_EXPANDED_LENGTH) return true;
    at.error("The variables in this file expand past the limit of 32 MB.");
    return false;
  }
}
