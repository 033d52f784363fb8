// api status, api logs and api cancel.

import { allToEnd } from "../../base/async.ts";
import { plural } from "../../base/words.ts";
import { failureOf, type RequestNews } from "../../client/follow-request.ts";
import type { RequestInfo, TimelineEvent } from "../../protocol/api.ts";
import { jobHints, REQUEST_GOES_ON, requestHints } from "../attach.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { ago, statusSpan } from "../output/format.ts";
import { table } from "../output/table.ts";
import type { Line } from "../output/text.ts";
import { timelineLine } from "../output/timeline.ts";
import type { Ui } from "../output/ui.ts";
import { confirmByTyping } from "../prompt.ts";

const DEFAULT_LIMIT = 50;

interface StatusFlags {
  allStatus?: boolean;
  allUsers?: boolean;
  limit?: number | "all";
  cluster?: string;
  verbose?: boolean;
}

interface LogsFlags {
  serverLogs?: boolean;
  tail?: number;
  follow?: boolean;
}

export async function status(ui: Ui, ids: string[], flags: StatusFlags): Promise<number> {
  const aloft = connect();
  const limit = flags.limit === "all" ? undefined : (flags.limit ?? DEFAULT_LIMIT);
  const requests = await aloft.requests({
    ids,
    cluster: flags.cluster,
    all: flags.allStatus,
    all_users: flags.allUsers,
    limit,
  });
  const verbose = flags.verbose === true;
  ui.report(requests, () => {
    if (requests.length === 0)
      return [flags.allStatus || ids.length > 0 ? "No requests." : "No requests under way."];
    return table(requests, [
      ["ID", (request) => request.request_id],
      ["User", (request) => request.user_name],
      ["Name", (request) => request.name],
      ["Cluster", (request) => request.cluster_name, verbose],
      ["Created", (request) => ago(request.created_at)],
      ["Status", (request) => statusSpan(request.status)],
      ["Reason", (request) => request.failure_reason, verbose],
    ]);
  });
  return EXIT.success;
}

export async function logs(ui: Ui, [id]: string[], { serverLogs, tail = 0, follow = true }: LogsFlags) {
  if (Boolean(id) === Boolean(serverLogs))
    throw usageError("Give either the id of a request or --server-logs.");
  if (!id) return (await import("./server-log.ts")).showServerLog(ui, { tail, follow });

  const aloft = connect();
  const past: TimelineEvent[] = [];
  const keep = (news: RequestNews) => {
    if (news.type !== "progress") past.push(news);
  };
  let request = await aloft.follow(id, keep, { follow: false });
  const events = tail > 0 ? past.slice(-tail) : past;
  if (!ui.wantsJson) ui.print(...events.map(timelineLine));
  if (follow) {
    const lastId = past.at(-1)?.id ?? 0;
    const { request_id } = request;
    ui.interruption.says(REQUEST_GOES_ON, requestHints(request_id));
    request = await aloft.follow(request_id, (news) => {
      if (news.type === "progress" || news.id <= lastId) return;
      events.push(news);
      ui.print(timelineLine(news));
    });
  }
  ui.report({ ...request, events }, () => outcomeLines(request));
  const failure = failureOf(request);
  if (failure) ui.showFailure(failure);
  else if (request.job_id !== null) ui.hint(jobHints(request.cluster_name, request.job_id));
  return failure ? EXIT.failure : EXIT.success;
}

function outcomeLines({ request_id, status, job_id }: RequestInfo): Line[] {
  const job = job_id === null ? [] : [`Job submitted, ID: ${job_id}`];
  return [...job, [`Request ${request_id}: `, statusSpan(status)]];
}

export async function cancel(
  ui: Ui,
  named: string[],
  flags: { all?: boolean; allUsers?: boolean; yes?: boolean },
) {
  const isAll = flags.all || flags.allUsers;
  if (!isAll && (named.length === 0 || named.includes("")))
    throw usageError("Name the requests, or give --all.");
  if (isAll && named.length > 0) ui.warn(["Every request is taken, whatever ids are given."]);
  const aloft = connect();
  const ids = isAll
    ? (await aloft.requests({ all_users: flags.allUsers })).map((request) => request.request_id)
    : named;
  if (ids.length === 0) ui.say("No requests under way.");
  else if (isAll && !flags.yes) {
    await confirmByTyping(ui, `Cancelling ${plural(ids.length, "request")}.`, "cancel all requests");
  }
  const cancelling = ids.map(async (id) => {
    const request = await aloft.cancelRequest(id);
    ui.print([`Request ${request.request_id}: `, statusSpan(request.status)]);
    return request;
  });
  ui.report(await allToEnd(cancelling));
  return EXIT.success;
}
