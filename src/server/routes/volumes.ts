import { Hono } from "hono";
import * as z from "zod";
import { ignore, settlesWithin } from "../../base/async.ts";
import { loadConfig } from "../../config/load.ts";
import { AloftError } from "../../protocol/failure.ts";
import type { VolumeApplyBody, VolumeDeleteBody, VolumeReport } from "../../protocol/volumes.ts";
import type { ClusterRecord } from "../../state/records.ts";
import { loadVolumeFile } from "../../task/volume-file.ts";
import type { ApiEnv } from "../dispatch.ts";
import { configSchema, query, readBody, readQuery, source } from "../input.ts";
import type { Services } from "../services.ts";
import { settingsFor } from "../settings.ts";
import type { Visit } from "../visit.ts";
import { listVolumes, volumeViews } from "../volume-views.ts";
import { matchNames, noticeAutodowns } from "./clusters.ts";

/** How long a command waits to learn of autodowns, which free volumes. */
const CATCH_UP_MS = 5000;
const text = z.string().optional();
const flag = z.boolean().optional();
const listQuery = z.object({ names: query.list, refresh: query.flag });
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

export function volumeRoutes(services: Services) {
  const { volumes } = services;
  return new Hono<ApiEnv>()
    .get("/volumes", async (c) => {
      const { names, refresh } = readQuery(c, listQuery);
      if (refresh)
        await settlesWithin(
          Promise.all([volumes.settleAll(), noticeAutodowns(services, hasVolumes)]),
          CATCH_UP_MS,
        );
      const { chosen, unmatched } = matchNames(
        await listVolumes(services),
        names,
        ({ volume }) => volume.name,
      );
      const warnings = refresh ? await volumes.strays(loadConfig({ home: services.home }).config) : [];
      const views = await volumeViews(services, chosen);
      return c.json({ volumes: views, unmatched, warnings } satisfies VolumeReport);
    })
    .post("/volumes", async (c) => c.json(await apply(c.var.visit, await readBody(c, applyBody))))
    .post("/volumes/:name/delete", async (c) => {
      const body = await readBody(c, deleteBody);
      await noticeAutodowns(services, hasVolumes);
      return c.json(await volumes.delete(c.req.param("name"), body));
    });
}

async function apply(services: Visit, body: VolumeApplyBody) {
  const { volumes, world } = services;
  const { user } = services.caller;
  const { spec, warnings: ofFile } = loadVolumeFile(body);
  const { config, warnings } = await settingsFor(services, body.config);
  const application = { spec, config, user, command: body.command ?? null };
  const { record, isNew } = await (body.dry_run ? volumes.plan(application) : volumes.add(application));
  if (!body.dry_run) {
    const made = volumes.settle(record.volume).catch(stillOnRecord(spec.name));
    if (body.async) made.catch(ignore);
    else await made;
  }
  const [volume] = await volumeViews(services, [(await world.store.volume(spec.name)) ?? record]);
  return { volume, is_new: isNew, warnings: [...ofFile, ...warnings] };
}

const stillOnRecord = (name: string) => (error: unknown) => {
  if (!(error instanceof AloftError)) throw error;
  const kept = `Aloft keeps trying, until you run \`aloft volumes delete ${name}\`.`;
  throw new AloftError({ ...error.failure, next: `${error.failure.next ?? ""} ${kept}`.trim() });
};

const hasVolumes = ({ fleet }: ClusterRecord) => fleet?.allocation.volumes !== undefined;
