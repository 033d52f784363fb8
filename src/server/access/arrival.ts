// Which listener a request came by, and from what address. Nothing past the listeners reads that off the connection.
import type { IncomingMessage } from "node:http";

/** Plain JSON, so that a replica can pass it on with the request. */
export interface Arrival {
  isRemote: boolean;
  /** The client's IP address, or `socket`. */
  address: string;
}

export const BY_SOCKET: Arrival = { isRemote: false, address: "socket" };

const arrivals = new WeakMap<IncomingMessage, Arrival>();

export function noteArrival(incoming: IncomingMessage, arrival: Arrival): void {
  arrivals.set(incoming, arrival);
}

/** Whatever is not known to be the socket's is remote. */
export function arrivalOf(incoming: IncomingMessage): Arrival {
  return arrivals.get(incoming) ?? { isRemote: true, address: "unknown" };
}
