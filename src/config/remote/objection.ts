// The terms in which a remote caller's settings are judged.
import type { Config } from "../schema.ts";

export type Path = (string | number)[];

/** Why a value is not for everyone. */
export interface Objection {
  /** Below the value that was judged. */
  path: Path;
  /** Who may set it: an admin, or only the server's own files. */
  needs: "admin" | "server";
  /** A sentence to say in place of the usual one. */
  reason?: string;
}

export interface Context {
  /** The server's own settings. */
  server: Config;
  /** What those have for a key, in any context, cluster or workspace. */
  serversValues(key: string): unknown[];
  /** The key that is being judged. */
  key: string;
  allowedWebhooks: readonly string[];
}

export type Rule = (value: unknown, context: Context) => Objection[];

export const anyone: Rule = () => [];
export const admins: Rule = () => [{ path: [], needs: "admin" }];
export const serverOnly: Rule = () => [{ path: [], needs: "server" }];

export const SET_BY_SERVER: Objection = {
  path: [],
  needs: "admin",
  reason: "The server's config sets this, and only an admin may change it.",
};

export function under(step: string | number, objections: Objection[]): Objection[] {
  return objections.map((objection) => ({ ...objection, path: [step, ...objection.path] }));
}
