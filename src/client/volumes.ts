import type {
  VolumeApplied,
  VolumeApplyBody,
  VolumeDeleteBody,
  VolumeDeleted,
  VolumeReport,
} from "../protocol/volumes.ts";
import type { Connection } from "./connection.ts";

/** Storage that outlives the clusters that mount it. */
export class Volumes {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** Makes the volume, or puts existing storage on record. Applying the same again changes nothing. */
  apply(body: VolumeApplyBody): Promise<VolumeApplied> {
    return this.#connection.json({ method: "POST", path: "/api/volumes", body });
  }

  /** `names` may hold the patterns `*`, `?` and `[…]`. */
  list(query: { names?: string[]; all_users?: boolean; refresh?: boolean } = {}): Promise<VolumeReport> {
    return this.#connection.json({ method: "GET", path: "/api/volumes", query, endless: query.refresh });
  }

  /** A volume that a cluster or a managed job needs is refused, with the code `volume_in_use`. */
  delete(name: string, body: VolumeDeleteBody): Promise<VolumeDeleted> {
    const path = `/api/volumes/${encodeURIComponent(name)}/delete`;
    return this.#connection.json({ method: "POST", path, body });
  }
}
