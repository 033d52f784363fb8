// The record of who did what. A flood of refusals is counted instead of listed, so that it cannot fill the disk.
import { ignore } from "../../base/async.ts";
import type { Clock } from "../../base/clock.ts";
import { DAY_MS } from "../../base/times.ts";
import type { AccountStore, AuditFilter, AuditRecord } from "../../state/account-store.ts";
import { log } from "../monitoring/log.ts";

const DEFAULT_RETENTION_DAYS = 90;
const PRUNE_EVERY_MS = 3_600_000;
/** Entries with no user are the only ones that a stranger can cause. */
const MAX_ANONYMOUS_ENTRIES = 50_000;

const WINDOW_MS = 60_000;
const LISTED_PER_WINDOW = { user: 200, address: 20, allAddresses: 100 };

export class AuditLog {
  readonly #store: AccountStore;
  readonly #clock: Clock;
  readonly #retentionMs: number;
  /** In this window, by user id, by address, and under "" for all addresses. */
  readonly #listed = new Map<string, number>();
  /** The first of the refusals that were not listed, counting them all: by user id, or under "". */
  readonly #unlisted = new Map<string, AuditRecord>();
  #prunedAt = Number.NEGATIVE_INFINITY;

  constructor(store: AccountStore, clock: Clock, retentionDays = DEFAULT_RETENTION_DAYS) {
    this.#store = store;
    this.#clock = clock;
    this.#retentionMs = retentionDays * DAY_MS;
  }

  find(filter: AuditFilter) {
    const oldest = this.#clock.now() - this.#retentionMs;
    return this.#store.audit({ ...filter, since: Math.ceil(Math.max(filter.since ?? 0, oldest)) });
  }

  /**
   * Gives the entry's id, and takes the place of `earlier`. Never rejects, since a log that cannot be written must not
   * stand between a user and the off switch: the server's own log then has the entry.
   */
  async add(record: AuditRecord, earlier?: number): Promise<number | undefined> {
    let id = earlier;
    try {
      if (id === undefined) id = await this.#store.addAudit(record);
      else await this.#store.replaceAudit(id, record);
    } catch (error) {
      log("An entry of the audit log could not be stored.", error, { ...record });
    }
    await this.#pruneIfDue();
    return id;
  }

  async #pruneIfDue(): Promise<void> {
    if (this.#clock.now() - this.#prunedAt < PRUNE_EVERY_MS) return;
    this.#prunedAt = this.#clock.now();
    await this.#store
      .pruneAudit(Math.floor(this.#prunedAt - this.#retentionMs), MAX_ANONYMOUS_ENTRIES)
      .catch((error) => log("The audit log could not be pruned.", error));
  }

  addRefusal(record: AuditRecord, earlier?: number): void {
    if (this.#listed.size === 0) void this.#endWindow();
    if (this.#mayList(record)) {
      void this.add(record, earlier);
      return;
    }
    if (earlier !== undefined) this.#store.removeAudit(earlier).catch(ignore);
    const key = record.user_id ?? "";
    const first = this.#unlisted.get(key);
    if (!first) this.#unlisted.set(key, { ...record });
    else first.count++;
  }

  #mayList({ user_id: userId, address }: AuditRecord): boolean {
    const { user, address: oneAddress, allAddresses } = LISTED_PER_WINDOW;
    const limits = Object.entries(userId ? { [userId]: user } : { [address]: oneAddress, "": allAddresses });
    if (limits.some(([key, most]) => (this.#listed.get(key) ?? 0) >= most)) return false;
    for (const [key] of limits) this.#listed.set(key, (this.#listed.get(key) ?? 0) + 1);
    return true;
  }

  async #endWindow(): Promise<void> {
    await this.#clock.sleep(WINDOW_MS);
    const summaries = [...this.#unlisted.values()];
    this.#listed.clear();
    this.#unlisted.clear();
    for (const summary of summaries) await this.add(summary);
  }
}
