// Capacity reservations, on demand and in blocks. A machine uses one by naming its group.
import * as z from "zod";
import { allToEnd } from "../../base/async.ts";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import { SHAPE_IN_REGION } from "../../protocol/scopes.ts";
import { RESERVED_COST } from "../vm/reservations.ts";
import type { Arm } from "./arm.ts";
import type { Notes, Site } from "./layout.ts";
import { findSupplied, listSupplied, suppliedSchema } from "./supplied.ts";

export interface Reservation {
  group: string;
  region: string;
  zone: string | null;
  instanceType: string;
  /** How many more machines it takes now. Azure would accept more, and bill them on top. */
  room: number;
}

const RESERVATION_GROUP = {
  key: "specific_reservations",
  noun: "capacity reservation group",
  type: "Microsoft.Compute/capacityReservationGroups",
  schema: suppliedSchema,
};

const usageSchema = z.object({
  currentCapacity: z.number().optional(),
  virtualMachinesAllocated: z.array(z.unknown()).optional(),
});
const reservationSchema = suppliedSchema.extend({
  sku: z.object({ name: z.string(), capacity: z.number() }),
  zones: z.array(z.string()).nullish(),
  properties: z.object({
    instanceView: z.object({ utilizationInfo: usageSchema.optional() }).optional(),
    scheduleProfile: z.object({ start: z.string(), end: z.string() }).nullish(),
  }),
});

function roomIn({ sku, properties }: z.infer<typeof reservationSchema>, now: number): number {
  const { scheduleProfile: block, instanceView } = properties;
  if (block && (now < Date.parse(block.start) || now > Date.parse(block.end))) return 0;
  const { currentCapacity = sku.capacity, virtualMachinesAllocated = [] } =
    instanceView?.utilizationInfo ?? {};
  return Math.max(0, currentCapacity - virtualMachinesAllocated.length);
}

async function reservationsIn(arm: Arm, group: string): Promise<Reservation[]> {
  const listed = await arm.list(`${group}/capacityReservations`, suppliedSchema);
  // A listing does not say how much is in use.
  const read = ({ id }: { id: string }) => arm.read(id, reservationSchema, { $expand: "instanceView" });
  return (await allToEnd(listed.map(read))).map((found) => ({
    group,
    region: found.location,
    zone: found.zones?.[0] ?? null,
    instanceType: found.sku.name,
    room: roomIn(found, Date.now()),
  }));
}

/** Those that the config names come first. A name that is wrong is an error, lest the task be paid for twice. */
export async function allowedReservations(arm: Arm, { azure }: Config): Promise<Reservation[]> {
  const names = azure?.specific_reservations ?? [];
  const named = await allToEnd(names.map((name) => findSupplied(arm, RESERVATION_GROUP, name)));
  const others = azure?.prioritize_reservations ? await listSupplied(arm, RESERVATION_GROUP) : [];
  const groups = new Set([...named.flat(), ...others].map(({ id }) => id));
  return (await allToEnd([...groups].map((group) => reservationsIn(arm, group)))).flat();
}

export function isFor(reservation: Reservation, instanceType: string): boolean {
  return reservation.instanceType.toLowerCase() === instanceType.toLowerCase();
}

export async function chooseReservation({ arm, allocation, operation }: Site): Promise<Notes["reservation"]> {
  const { offer, nodes } = allocation;
  if (offer.hourlyCost !== RESERVED_COST) return null;
  const chosen = (await allowedReservations(arm, operation.config)).find(
    (found) => isFor(found, offer.instanceType) && found.region === offer.region && found.room >= nodes,
  );
  if (chosen) return { group: chosen.group, zone: chosen.zone };
  throw failure("capacity", "The Azure reservation no longer has room.", { scope: SHAPE_IN_REGION });
}
