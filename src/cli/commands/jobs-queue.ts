import { parseDuration, parseMoment } from "../../base/times.ts";
import { type JobQueueQuery, MANAGED_JOB_STATUSES } from "../../protocol/managed-jobs.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { nowSeconds } from "../output/format.ts";
import { jobQueueLines } from "../output/managed-jobs.ts";
import type { Ui } from "../output/ui.ts";

const DEFAULT_LIMIT = 50;
/** Scripts that were written for SkyPilot may ask for these, and no job of Aloft's has one. */
const UNUSED_STATUSES = ["SUBMITTED", "WINDING_DOWN"];

interface QueueFlags {
  verbose?: boolean;
  all?: boolean;
  allUsers?: boolean;
  limit?: number;
  status?: string[];
  skipFinished?: boolean;
  since?: string;
  after?: string;
  before?: string;
  infra?: string;
}

export async function queue(ui: Ui, _: string[], flags: QueueFlags): Promise<number> {
  const isBare = flags.status?.includes("");
  if (isBare) ui.warn(["-s with no statuses is now spelled --skip-finished."]);
  const report = await connect().jobs.queue({
    all_users: flags.allUsers,
    statuses: statusesOf(flags.status ?? []),
    skip_finished: flags.skipFinished || isBare,
    submitted_after:
      flags.since === undefined ? momentOf("--after", flags.after) : nowSeconds() - ageOf(flags.since),
    submitted_before: momentOf("--before", flags.before),
    infra: flags.infra,
    verbose: flags.verbose,
    limit: flags.limit ?? (flags.all ? undefined : DEFAULT_LIMIT),
  });
  ui.report(report.tasks, () => jobQueueLines(report, flags));
  return EXIT.success;
}

function statusesOf(lists: string[]): JobQueueQuery["statuses"] {
  const names = lists.flatMap((list) => list.split(",")).flatMap((name) => name.trim() || []);
  if (names.length === 0) return undefined;
  return names.flatMap((name) => {
    const status = MANAGED_JOB_STATUSES.find((known) => known === name.toUpperCase());
    if (status || UNUSED_STATUSES.includes(name.toUpperCase())) return status ?? [];
    throw usageError(`There is no status named ${name}.`, `Known: ${MANAGED_JOB_STATUSES.join(", ")}.`);
  });
}

function ageOf(text: string): number {
  const seconds = parseDuration(text);
  if (seconds === undefined) throw usageError(`--since takes a time such as 30m, 48h or 7d, not ${text}.`);
  return seconds;
}

function momentOf(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  const moment = parseMoment(text);
  if (moment === undefined)
    throw usageError(`${flag} takes a date such as 2027-01-31 or "2027-01-31 18:00", not ${text}.`);
  return moment / 1000;
}
