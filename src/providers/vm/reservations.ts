import type { Config } from "../../config/load.ts";

/** A reservation is paid for whether or not it is used. No other offer is free, so this also marks one. */
export const RESERVED_COST = 0;

export function wantsReservations(config: Config, cloud: "aws" | "azure"): boolean {
  const section = config[cloud];
  return section?.prioritize_reservations === true || (section?.specific_reservations?.length ?? 0) > 0;
}
