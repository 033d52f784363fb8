import * as z from "zod";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import type { Offer } from "../../protocol/offer.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import type { Api } from "./api/client.ts";
import { lastPart } from "./api/operations.ts";
import { attachedGpus } from "./instance-spec.ts";
import { isTpuOffer, reservationFamily } from "./tpu-shapes.ts";

const amount = z.coerce.number().default(0);
const reservationSchema = z.object({
  name: z.string(),
  zone: z.string().transform(lastPart),
  status: z.string(),
  specificReservationRequired: z.boolean().default(false),
  deploymentType: z.string().optional(),
  aggregateReservation: z.object({ vmFamily: z.string() }).optional(),
  specificReservation: z
    .object({
      count: amount,
      inUseCount: amount,
      instanceProperties: z.object({
        machineType: z.string(),
        guestAccelerators: z
          .array(z.object({ acceleratorType: z.string(), acceleratorCount: amount }))
          .default([]),
      }),
    })
    .optional(),
});
const pageSchema = z.object({
  items: z.record(z.string(), z.object({ reservations: z.array(reservationSchema).default([]) })).default({}),
});

export type Reservation = z.infer<typeof reservationSchema> & {
  project: string;
  /** How a machine in the user's project names it. */
  reference: string;
};

function parseName(typed: string, ownProject: string): { project: string; name: string } {
  const [, project = ownProject, name] =
    /^(?:projects\/([^/]+)\/reservations\/)?([a-z][-a-z0-9]*)$/.exec(typed) ?? [];
  if (name) return { project, name };
  throw failure(
    "invalid_request",
    `\`${typed}\` in \`gcp.specific_reservations\` is not a reservation's name.`,
    {
      next: "Write NAME, or projects/PROJECT/reservations/NAME.",
      scope: WHOLE_CLOUD,
    },
  );
}

/** Those that the config names, and with `prioritize_reservations` those that any machine may use. */
export async function usableReservations(api: Api, { gcp }: Config): Promise<Reservation[]> {
  const named = (gcp?.specific_reservations ?? []).map((typed) => parseName(typed, api.project));
  const projects = new Set(named.map(({ project }) => project));
  if (gcp?.prioritize_reservations) projects.add(api.project);
  const all: Reservation[] = [];
  for (const project of projects) {
    const pages = await api.pages(api.compute("aggregated/reservations", project), pageSchema);
    const found = pages.flatMap(({ items }) => Object.values(items).flatMap((zone) => zone.reservations));
    const prefix = project === api.project ? "" : `projects/${project}/reservations/`;
    all.push(...found.map((one) => ({ ...one, project, reference: `${prefix}${one.name}` })));
  }
  return all.filter(({ project, name, status, specificReservationRequired }) => {
    const isNamed = named.some((other) => other.project === project && other.name === name);
    return status === "READY" && (isNamed || (gcp?.prioritize_reservations && !specificReservationRequired));
  });
}

/** How many of the offer's machines it can take. One for TPUs does not say, and is found out by trying. */
function roomFor(offer: Offer, { zone, specificReservation, aggregateReservation }: Reservation): number {
  if (offer.spot || zone !== offer.zone) return 0;
  if (isTpuOffer(offer))
    return aggregateReservation?.vmFamily.includes(reservationFamily(offer)) ? Number.POSITIVE_INFINITY : 0;
  if (!specificReservation) return 0;
  const { count, inUseCount, instanceProperties } = specificReservation;
  const wanted = attachedGpus(offer);
  const [reserved] = instanceProperties.guestAccelerators;
  const hasSameGpus = wanted
    ? reserved?.acceleratorType === wanted.type && reserved.acceleratorCount === wanted.count
    : !reserved || offer.accelerator !== null;
  return instanceProperties.machineType === offer.instanceType && hasSameGpus ? count - inUseCount : 0;
}

/** A reservation for each of `count` machines, as far as they go. */
export function assignReservations(reservations: Reservation[], offer: Offer, count: number): Reservation[] {
  const seats = reservations.flatMap((reservation) =>
    Array.from({ length: Math.min(count, roomFor(offer, reservation)) }, () => reservation),
  );
  return seats.slice(0, count);
}
