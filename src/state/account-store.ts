import type { Kysely } from "kysely";
import type { AuditEntry } from "../protocol/accounts.ts";
import type { Role } from "../protocol/roles.ts";
import type { Tables } from "./database.ts";
import type { User } from "./records.ts";
import { parse } from "./stored-json.ts";

export interface Account extends User {
  role: Role;
  /** Dollars for each UTC month. */
  monthlyBudget: number | null;
  isOwner: boolean;
}

export interface TokenRecord {
  id: string;
  /** SHA-256 of the secret, which is too random to need a slow hash. */
  hash: string;
  userId: string;
  /** A `code` is exchanged for a `session`, and is never stored. */
  kind: "api" | "session" | "code";
  label: string | null;
  /** The token that a code or a session came from, and ends with. */
  parentId?: string;
  /** Is for a port that was opened on demand. It is not stored, and so ends when that does. */
  isFleeting?: boolean;
  createdAt: number;
  createdBy: string;
  expiresAt: number;
}

export interface AuditRecord extends Omit<AuditEntry, "id" | "time" | "user_name"> {
  /** Unix milliseconds. */
  at: number;
  user: string | null;
}

export interface AuditFilter {
  user?: string;
  since?: number;
  until?: number;
  limit: number;
}

/** Users, tokens and the audit log. */
export class AccountStore {
  readonly #db: Kysely<Tables>;

  constructor(db: Kysely<Tables>) {
    this.#db = db;
  }

  async accounts(): Promise<Account[]> {
    return (await this.#db.selectFrom("accounts").select("data").orderBy("name").execute()).map(
      parse<Account>,
    );
  }

  async saveAccount(account: Account): Promise<void> {
    const data = JSON.stringify(account);
    const insert = this.#db.insertInto("accounts").values({ id: account.id, name: account.name, data });
    await insert.onConflict((conflict) => conflict.column("id").doUpdateSet({ data })).execute();
  }

  async removeAccount(id: string): Promise<void> {
    await this.#db.transaction().execute(async (db) => {
      await db.deleteFrom("tokens").where("user_id", "=", id).execute();
      await db.deleteFrom("accounts").where("id", "=", id).execute();
    });
  }

  async tokens(): Promise<TokenRecord[]> {
    return (await this.#db.selectFrom("tokens").select("data").orderBy("id").execute()).map(
      parse<TokenRecord>,
    );
  }

  async addToken(token: TokenRecord): Promise<void> {
    const row = { id: token.id, user_id: token.userId, data: JSON.stringify(token) };
    await this.#db.insertInto("tokens").values(row).execute();
  }

  async removeTokens(ids: string[]): Promise<void> {
    if (ids.length > 0) await this.#db.deleteFrom("tokens").where("id", "in", ids).execute();
  }

  /** Gives its id. */
  async addAudit(record: AuditRecord): Promise<number> {
    const row = { at: record.at, user_name: record.user, data: JSON.stringify(record) };
    return (await this.#db.insertInto("audit").values(row).returning("id").executeTakeFirstOrThrow()).id;
  }

  async replaceAudit(id: number, record: AuditRecord): Promise<void> {
    const row = { at: record.at, data: JSON.stringify(record) };
    await this.#db.updateTable("audit").set(row).where("id", "=", id).execute();
  }

  async removeAudit(id: number): Promise<void> {
    await this.#db.deleteFrom("audit").where("id", "=", id).execute();
  }

  /** Newest first. */
  async audit({ user, since, until, limit }: AuditFilter): Promise<(AuditRecord & { id: number })[]> {
    let query = this.#db.selectFrom("audit").select(["id", "data"]).orderBy("id", "desc").limit(limit);
    if (user !== undefined) query = query.where("user_name", "=", user);
    if (since !== undefined) query = query.where("at", ">=", since);
    if (until !== undefined) query = query.where("at", "<=", until);
    return (await query.execute()).map((row) => ({ id: row.id, ...parse<AuditRecord>(row) }));
  }

  async pruneAudit(before: number, maxAnonymous: number): Promise<void> {
    await this.#db.deleteFrom("audit").where("at", "<", before).execute();
    const anonymous = this.#db.selectFrom("audit").select("id").where("user_name", "is", null);
    const newestSurplus = anonymous.orderBy("id", "desc").limit(1).offset(maxAnonymous);
    await this.#db
      .deleteFrom("audit")
      .where("user_name", "is", null)
      .where("id", "<=", newestSurplus)
      .execute();
  }
}
