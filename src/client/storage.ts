import type { StorageDeleteBody, StorageDeleted, StorageReport } from "../protocol/buckets.ts";
import type { Connection } from "./connection.ts";

/** The buckets that tasks have named. */
export class Storage {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** `names` may hold the patterns `*`, `?` and `[…]`. */
  list(query: { names?: string[]; all_users?: boolean } = {}): Promise<StorageReport> {
    return this.#connection.json({ method: "GET", path: "/api/storage", query });
  }

  /** A bucket that Aloft did not create is only forgotten. One in use is refused, with the code `storage_in_use`. */
  delete(body: StorageDeleteBody): Promise<StorageDeleted> {
    return this.#connection.json({ method: "POST", path: "/api/storage/delete", body });
  }
}
