import { collectConfig } from "../../config/collect.ts";
import type { OrphanInfo } from "../../protocol/spending.ts";
import { connect } from "../connect.ts";
import { EXIT } from "../exit-codes.ts";
import { money, someOf } from "../output/format.ts";
import { table } from "../output/table.ts";
import type { Line } from "../output/text.ts";
import type { Ui } from "../output/ui.ts";
import { confirm } from "../prompt.ts";

interface SweepFlags {
  remove?: boolean;
  yes?: boolean;
  config?: string[];
}

export async function sweep(ui: Ui, _: string[], flags: SweepFlags): Promise<number> {
  const aloft = connect();
  const config = collectConfig(flags.config ?? [], process.env, process.cwd());
  ui.interruption.changesNothing();
  let report = await ui.progress.during("Searching", aloft.sweep({ config }));
  ui.warn(report.warnings);
  for (const failure of report.failures) ui.showFailure(failure, "Not searched");

  if (report.orphans.length === 0) {
    ui.print(`Every machine ${report.failures.length > 0 ? "that could be searched " : ""}is on record.`);
  } else if (!flags.remove) {
    ui.print(...orphanLines(report.orphans));
    ui.hint({ "Delete it all": "aloft sweep --remove" });
  } else {
    ui.print(...orphanLines(report.orphans));
    const names = someOf(report.orphans.map((orphan) => orphan.cluster_name_on_cloud));
    if (!flags.yes) await confirm(ui, `Deleting ${names}, disks included. Proceed?`, { byDefault: false });
    const remove = report.orphans.map((orphan) => orphan.id);
    report = await ui.interruption.submitting("the request", "aloft sweep", () =>
      ui.progress.during("Removing", aloft.sweep({ config, remove })),
    );
    for (const { cluster_name_on_cloud: name, removed, failure } of report.orphans) {
      if (removed) ui.print(`${name} is removed.`);
      if (failure) ui.showFailure(failure, `${name} is not removed`);
    }
  }
  ui.report({ orphans: report.orphans, failures: report.failures });
  const isIncomplete = report.failures.length > 0 || report.orphans.some((orphan) => orphan.failure);
  return isIncomplete ? EXIT.failure : EXIT.success;
}

function orphanLines(orphans: OrphanInfo[]): Line[] {
  return table(orphans, [
    ["NAME", (orphan) => orphan.cluster_name_on_cloud],
    ["MADE FOR", (orphan) => orphan.cluster_name],
    ["INFRA", (orphan) => orphan.infra],
    ["RESOURCES", (orphan) => orphan.resources_str],
    ["RUNNING", (orphan) => orphan.running_nodes ?? "?"],
    ["STOPPED", (orphan) => orphan.stopped_nodes ?? "?"],
    ["COST/hr", (orphan) => money(orphan.hourly_cost)],
  ]);
}
