import * as z from "zod";
import { ignore, settlesWithin } from "../../base/async.ts";
import { loadServersConfig } from "../../config/load.ts";
import { AloftError } from "../../protocol/failure.ts";
import type { VolumeApplied, VolumeApplyBody, VolumeDeleteBody, VolumeInfo } from "../../protocol/volumes.ts";
import type { ClusterRecord } from "../../state/records.ts";
import { loadVolumeFile } from "../../task/volume-file.ts";
import { assertMayApplyVolume } from "../access/confine.ts";
import { CATCH_UP_MS, noticeAutodowns } from "../autodowns.ts";
import { configSchema, flag, query, source, text } from "../http/input.ts";
import { route } from "../http/route.ts";
import { settingsFor } from "../settings.ts";
import { select } from "../views/selection.ts";
import { type Listed, listVolumes, volumeViews } from "../views/volumes.ts";
import type { Visit } from "../visit.ts";

const listQuery = z.strictObject({ names: query.list, all_users: query.flag, refresh: query.flag });
const applyBody: z.ZodType<VolumeApplyBody> = z.strictObject({
  source,
  overrides: z
    .strictObject({ name: text, infra: text, type: text, size: text, use_existing: flag })
    .optional(),
  config: configSchema,
  command: text,
  dry_run: flag,
  async: flag,
});
const deleteBody: z.ZodType<VolumeDeleteBody> = z.strictObject({ id: z.string(), purge: flag, async: flag });

export const volumeRoutes = [
  route({
    id: "listVolumes",
    method: "GET",
    path: "/volumes",
    summary: "List volumes",
    access: "viewer",
    query: listQuery,
    reply: { json: "VolumeReport" },
    async handle({ visit, query: { refresh, ...asked } }) {
      const { volumes, home, caller } = visit;
      if (refresh)
        await settlesWithin(
          Promise.all([volumes.settleAll(), noticeAutodowns(visit, hasVolumes)]),
          CATCH_UP_MS,
        );
      const describe = ({ volume, user }: Listed) => ({ name: volume.name, user });
      const { chosen, unmatched } = select(caller, await listVolumes(visit), asked, describe);
      const warnings = refresh ? await volumes.strays(loadServersConfig(home).config) : [];
      return { volumes: await volumeViews(visit, chosen), unmatched, warnings };
    },
  }),
  route({
    id: "applyVolume",
    method: "POST",
    path: "/volumes",
    summary: "Make a volume, or put existing storage on record as one",
    access: "user",
    body: applyBody,
    reply: { json: "VolumeApplied" },
    handle: ({ visit, body }) => apply(visit, body),
  }),
  route({
    id: "deleteVolume",
    method: "POST",
    path: "/volumes/:name/delete",
    summary: "Delete a volume",
    access: "user",
    body: deleteBody,
    reply: { json: "VolumeDeleted" },
    async handle({ visit, params, body }) {
      await noticeAutodowns(visit, hasVolumes);
      return visit.volumes.delete(params.name, body, visit.caller);
    },
  }),
];

async function apply(visit: Visit, body: VolumeApplyBody): Promise<VolumeApplied> {
  const { volumes, world } = visit;
  const { spec, warnings: ofFile } = loadVolumeFile(body);
  assertMayApplyVolume(visit, spec);
  const { config, warnings } = await settingsFor(visit, body.config);
  const application = { spec, config, actor: visit.caller, command: body.command ?? null };
  const { record, isNew } = await (body.dry_run ? volumes.plan(application) : volumes.add(application));
  if (!body.dry_run) {
    const made = volumes.settle(record.volume).catch(stillOnRecord(spec.name));
    if (body.async) made.catch(ignore);
    else await made;
  }
  const [volume] = await volumeViews(visit, [(await world.store.volume(spec.name)) ?? record]);
  return { volume: volume as VolumeInfo, is_new: isNew, warnings: [...ofFile, ...warnings] };
}

const stillOnRecord = (name: string) => (error: unknown) => {
  if (!(error instanceof AloftError)) throw error;
  const kept = `Aloft keeps trying, until you run \`aloft volumes delete ${name}\`.`;
  throw new AloftError({ ...error.failure, next: `${error.failure.next ?? ""} ${kept}`.trim() });
};

const hasVolumes = ({ fleet }: ClusterRecord) => fleet?.allocation.volumes !== undefined;
