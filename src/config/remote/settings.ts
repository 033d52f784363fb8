// Takes a config apart into the settings that have a class. Pure.
import { isFields } from "../merge.ts";
import type { Config } from "../schema.ts";
import { SCOPES, SETTING_RULES } from "./classes.ts";
import type { Context } from "./objection.ts";

export interface Setting {
  path: string[];
  /** Its name in the table of classes. */
  key: string;
  value: unknown;
}

export function settingsIn(value: unknown, path: string[] = [], key = ""): Setting[] {
  if (SETTING_RULES.has(key) || !isFields(value)) return [{ path, key, value }];
  return Object.entries(value).flatMap(([name, child]) =>
    SCOPES.includes(name) && isFields(child)
      ? Object.entries(child).flatMap(([scope, section]) => settingsIn(section, [...path, name, scope], key))
      : settingsIn(child, [...path, name], key ? `${key}.${name}` : name),
  );
}

/** The opposite of `settingsIn`. */
export function configOf(settings: Pick<Setting, "path" | "value">[]): Config {
  const groups = new Map<string, typeof settings>();
  for (const { path, value } of settings) {
    const [name = "", ...rest] = path;
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name)?.push({ path: rest, value });
  }
  const contentOf = (group: typeof settings) =>
    group[0]?.path.length === 0 ? group[0].value : configOf(group);
  return Object.fromEntries([...groups].map(([name, group]) => [name, contentOf(group)]));
}

export function contextOf(server: Config, allowedWebhooks: readonly string[] = []): Context {
  const settings = settingsIn(server);
  const serversValues = (key: string) => settings.filter((one) => one.key === key).map(({ value }) => value);
  return { server, serversValues, allowedWebhooks, key: "" };
}
