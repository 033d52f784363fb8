import { parseDuration, parseMoment } from "../../base/times.ts";
import type { AuditEntry } from "../../protocol/accounts.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { nowSeconds, timestamp } from "../output/format.ts";
import { table } from "../output/table.ts";
import type { Ui } from "../output/ui.ts";

interface AuditFlags {
  user?: string;
  since?: string;
  until?: string;
  limit?: number;
}

export async function audit(ui: Ui, _: string[], { user, since, until, limit }: AuditFlags): Promise<number> {
  const query = { user, since: timeOf("--since", since), until: timeOf("--until", until), limit };
  const entries = await connect().accounts.audit(query);
  ui.report(entries, () => {
    if (entries.length === 0) return ["Nothing like that is on record."];
    return table(entries, [
      ["TIME", (entry) => timestamp(entry.time)],
      ["USER", (entry) => entry.user_name],
      ["FROM", (entry) => entry.address],
      ["OPERATION", (entry) => entry.operation ?? entry.method],
      ["OUTCOME", ({ outcome, count }) => (count > 1 ? `${outcome} (${count} times)` : outcome)],
      ["ON", subjectOf],
    ]);
  });
  return EXIT.success;
}

function subjectOf({ path, subject }: AuditEntry): string {
  const named = Object.entries(subject).map(([key, value]) => `${key}=${value}`);
  return [path.replace(/^\/api\//, ""), ...named].join(" ");
}

function timeOf(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  const moment = parseMoment(text);
  if (moment !== undefined) return moment / 1000;
  const secondsAgo = parseDuration(text);
  if (secondsAgo !== undefined) return nowSeconds() - secondsAgo;
  throw usageError(`${flag} takes a time such as 2h or "2026-03-01 09:00", and not "${text}".`);
}
