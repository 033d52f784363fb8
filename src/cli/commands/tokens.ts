import { parseDuration } from "../../base/times.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { timestamp } from "../output/format.ts";
import { table } from "../output/table.ts";
import type { Ui } from "../output/ui.ts";

interface CreateFlags {
  user?: string;
  expires?: string;
  label?: string;
}

export async function create(ui: Ui, _: string[], { user, expires, label }: CreateFlags): Promise<number> {
  const seconds = expires === undefined ? undefined : lifetimeOf(expires);
  const issued = await connect().accounts.createToken({ user, label, expires_in_seconds: seconds });
  ui.report(issued, () => [issued.token]);
  ui.say(
    `This is ${issued.user_name}'s token ${issued.id}, good until ${timestamp(issued.expires_at)}. It is not shown again.`,
  );
  return EXIT.success;
}

export async function list(ui: Ui, _: string[], { user }: { user?: string }): Promise<number> {
  const tokens = await connect().accounts.tokens({ user });
  ui.report(tokens, () => {
    if (tokens.length === 0) return ["There are no tokens. `aloft tokens create` issues one."];
    return table(tokens, [
      ["ID", (token) => token.id],
      ["USER", (token) => token.user_name],
      ["LABEL", (token) => (token.kind === "session" ? "(dashboard)" : token.label)],
      ["CREATED", (token) => timestamp(token.created_at)],
      ["BY", (token) => token.created_by],
      ["EXPIRES", (token) => timestamp(token.expires_at)],
    ]);
  });
  return EXIT.success;
}

export async function revoke(ui: Ui, [id = ""]: string[]): Promise<number> {
  // Sent on, it would be in the path, which proxies log.
  if (id.startsWith("aloft_")) {
    throw usageError("That is the token itself, where its id is needed.", "Run `aloft tokens list`.");
  }
  const revoked = await connect().accounts.revokeToken(id);
  ui.report(revoked, () => [`Revoked ${revoked.user_name}'s token ${revoked.id}.`]);
  return EXIT.success;
}

function lifetimeOf(text: string): number {
  // A bare 30 is more likely meant as days than as seconds.
  const seconds = /[a-z]$/i.test(text) ? parseDuration(text) : undefined;
  if (seconds) return seconds;
  throw usageError(`--expires takes a duration such as 12h or 365d, and not "${text}".`);
}
