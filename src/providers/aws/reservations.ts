// Capacity reservations and capacity blocks.
import { type CapacityReservation, DescribeCapacityReservationsCommand } from "@aws-sdk/client-ec2";
import type { Config } from "../../config/load.ts";
import { AloftError, failure, isFailure } from "../../protocol/failure.ts";
import type { Offer } from "../../protocol/offer.ts";
import { SHAPE_IN_ZONE } from "../../protocol/scopes.ts";
import { RESERVED_COST } from "../vm/reservations.ts";
import { type Api, allPages, filters, given } from "./api.ts";
import type { Cluster } from "./cluster.ts";

export const isReserved = ({ hourlyCost }: Offer) => hourlyCost === RESERVED_COST;

/** Those that the config allows, and that have room now for the whole cluster. */
export async function usableReservations(api: Api, { aws }: Config, nodes: number) {
  const Filters = filters({ state: "active", "instance-platform": "Linux/UNIX", tenancy: "default" });
  const pages = await allPages((NextToken) =>
    api.ec2(new DescribeCapacityReservationsCommand({ Filters, NextToken })),
  );
  const isAllowed = ({ CapacityReservationId = "", InstanceMatchCriteria }: CapacityReservation) =>
    aws?.specific_reservations?.includes(CapacityReservationId) ||
    (aws?.prioritize_reservations && InstanceMatchCriteria === "open");
  return pages
    .flatMap((page) => page.CapacityReservations ?? [])
    .filter((reservation) => isAllowed(reservation) && (reservation.AvailableInstanceCount ?? 0) >= nodes);
}

export async function chooseReservation({ api, allocation: { offer, nodes }, operation }: Cluster) {
  if (!isReserved(offer)) return null;
  const chosen = (await usableReservations(api, operation.config, nodes)).find(
    ({ InstanceType, AvailabilityZone }) =>
      InstanceType === offer.instanceType && AvailabilityZone === offer.zone,
  );
  if (!chosen) throw failure("capacity", "The reservation no longer has room.", { scope: SHAPE_IN_ZONE });
  return {
    id: given(chosen.CapacityReservationId, "reservation's ID"),
    isBlock: isBlock(chosen),
    // A reservation that was made in a placement group serves only launches into that.
    placementGroup: chosen.PlacementGroupArn?.split("/").at(-1),
  };
}

/** For a failed start. A stopped machine goes on asking for its reservation, even once that has ended. */
export function blameReservation({ api, notes }: Cluster, error: unknown): never {
  const reservation = notes.attempt?.reservation;
  if (!reservation || reservation.isBlock || !isFailure(error, "capacity", "invalid_request", "unrecognized"))
    throw error;
  const command = `aws ec2 modify-instance-capacity-reservation-attributes --region ${api.region} --capacity-reservation-specification CapacityReservationPreference=open --instance-id ID`;
  const next = `Its machines start only in the reservation ${reservation.id}. If that has ended, let them run on demand with \`${command}\`, for each of ${notes.launched?.ids.join(", ") ?? "them"}.`;
  throw new AloftError({ ...error.failure, next });
}

function isBlock({ ReservationType }: CapacityReservation): boolean {
  return ReservationType === "capacity-block";
}

/** What a price of 0 leaves unsaid. `listPrice` is one machine's, on demand. */
export function reservationNote(reservation: CapacityReservation, listPrice: number | undefined): string {
  const { CapacityReservationId: id, InstanceType, EndDate } = reservation;
  const free = `AWS bills the reservation ${id} whether or not it is used, so its ${InstanceType} counts as $0 here and in \`aloft cost-report\`.`;
  const end = EndDate ? ` at ${EndDate.toISOString().slice(0, 16).replace("T", " ")} UTC` : "";
  if (isBlock(reservation))
    return `${free} AWS deletes its machines, and their disks, shortly before it ends${end}.`;
  const price = listPrice ? `$${listPrice.toFixed(2)} an hour` : "the on-demand price";
  return `${free} When it ends${end}, each machine runs on at ${price}, which Aloft does not count.`;
}
