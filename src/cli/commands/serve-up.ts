// serve up and serve update.
import { randomBytes } from "node:crypto";
import { statSync } from "node:fs";
import { ifExists } from "../../base/errors.ts";
import { plural } from "../../base/words.ts";
import type { UploadOptions } from "../../client/uploads.ts";
import { AloftError } from "../../protocol/failure.ts";
import type { AcceptedService, ServicePreview, UpdateMode } from "../../protocol/services.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { creating, planLines, priceRange } from "../output/plan.ts";
import type { Ui } from "../output/ui.ts";
import { confirm, queryFileLikeName } from "../prompt.ts";
import { type TaskFlags, taskBody } from "../submission.ts";
import { showingUploads } from "../uploading.ts";

const COPYING = "Copying files";

interface ServeFlags extends TaskFlags {
  serviceName?: string;
  mode?: UpdateMode;
  yes?: boolean;
}

export async function up(ui: Ui, [file = ""]: string[], flags: ServeFlags): Promise<number> {
  const name = flags.serviceName ?? `sky-service-${randomBytes(2).toString("hex")}`;
  await queryFileLikeName(ui, name, "service", flags);
  const body = await agreedBody(ui, { name, kind: "up", file }, flags);
  const accepted = await submit(ui, name, (shown) => connect().services.up(name, body, shown));
  return report(ui, accepted, [`Service name: ${name}`, `Endpoint URL: ${accepted.endpoint ?? "-"}`]);
}

export async function update(ui: Ui, [name = "", file = ""]: string[], flags: ServeFlags): Promise<number> {
  const body = await agreedBody(ui, { name, kind: "update", file }, flags);
  const accepted = await submit(ui, name, (shown) =>
    connect().services.update(name, { ...body, mode: flags.mode }, shown),
  );
  return report(ui, accepted, [`Service ${name} is updating to version ${accepted.version}.`]);
}

/** Ctrl-C may come too late to stop it, and before a name that was made up has been printed. */
function submit(
  ui: Ui,
  name: string,
  send: (shown: UploadOptions) => Promise<AcceptedService>,
): Promise<AcceptedService> {
  return ui.interruption.submitting(`service ${name} with its files`, `aloft serve status ${name}`, () =>
    ui.progress.during(COPYING, showingUploads(ui, send, COPYING)),
  );
}

async function agreedBody(
  ui: Ui,
  { name, kind, file }: { name: string; kind: "up" | "update"; file: string },
  flags: ServeFlags,
) {
  if (name === "") throw usageError("The name of a service cannot be empty.");
  const next = "Give a YAML file with a `service` section.";
  if (!file.startsWith("recipes:") && !ifExists(() => statSync(file)))
    throw usageError(`There is no file at ${file}.`, next);
  const body = await taskBody(ui, [file], flags);
  ui.interruption.changesNothing();
  if (!body.task.source) throw usageError(`${file} is not a task file.`, next);
  const planning = connect().services.preview(name, kind, { task: body.task, config: body.config });
  const preview = await ui.progress.during("Planning", planning);
  ui.warn(preview.warnings);
  if (preview.failure) throw new AloftError(preview.failure);
  for (const task of preview.tasks) ui.say(...planLines(task));
  ui.say(...fallbackLines(preview));
  const action = kind === "up" ? `Launching a new service ${name}` : `Updating service ${name}`;
  if (!flags.yes) await confirm(ui, `${action}, with ${sizeOf(preview)}.${creating(preview)} Proceed?`);
  return body;
}

function sizeOf({ min_replicas: min, max_replicas: max, tasks, on_demand }: ServicePreview): string {
  const price = priceRange(tasks[0]?.candidates ?? []);
  const each = price ? `, each ${on_demand ? "spot one " : ""}at ${price}` : "";
  return `${min === max ? "" : `${min} to `}${plural(max, "replica")}${each}`;
}

/** The table has only the spot prices, which may be a fraction of these. */
function fallbackLines({ on_demand: fallback }: ServicePreview): string[] {
  const price = priceRange(fallback?.candidates ?? []);
  if (!fallback || !price) return [];
  const uses = [
    fallback.base_replicas > 0 && `${fallback.base_replicas} always`,
    fallback.is_dynamic && "one for each spot replica that is not ready",
  ];
  return [`On-demand replicas (${uses.filter(Boolean).join(", and ")}) each cost ${price}.`];
}

function report(ui: Ui, { warnings, ...accepted }: AcceptedService, lines: string[]): number {
  ui.warn(warnings);
  ui.report(accepted, () => lines);
  const { name } = accepted;
  ui.hint({
    "See its replicas": `aloft serve status ${name}`,
    "See what it waits for": `aloft why ${name}`,
    "Remove it": `aloft serve down ${name}`,
  });
  return EXIT.success;
}
