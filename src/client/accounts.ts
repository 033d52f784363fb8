import type { AuditEntry, IssuedToken, TokenInfo, UserInfo, UserRemoved } from "../protocol/accounts.ts";
import type { Connection } from "./connection.ts";

type UserFields = Partial<Pick<UserInfo, "role" | "monthly_budget">>;

const userPath = (name: string) => `/api/users/${encodeURIComponent(name)}`;

/** A team's users, their tokens, and the record of what they did. */
export class Accounts {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  users(): Promise<UserInfo[]> {
    return this.#connection.json({ method: "GET", path: "/api/users" });
  }

  addUser(name: string, fields: UserFields = {}): Promise<UserInfo> {
    return this.#connection.json({
      method: "POST",
      path: "/api/users",
      body: { name, ...fields },
      once: true,
    });
  }

  updateUser(name: string, body: UserFields): Promise<UserInfo> {
    return this.#connection.json({ method: "POST", path: userPath(name), body });
  }

  /** Without `force`, one who still owns things is refused, with the code `user_owns_things`. */
  removeUser(name: string, body: { force?: boolean } = {}): Promise<UserRemoved> {
    return this.#connection.json({ method: "POST", path: `${userPath(name)}/remove`, body, once: true });
  }

  tokens(query: { user?: string } = {}): Promise<TokenInfo[]> {
    return this.#connection.json({ method: "GET", path: "/api/tokens", query });
  }

  createToken(
    body: { user?: string; label?: string; expires_in_seconds?: number } = {},
  ): Promise<IssuedToken> {
    return this.#connection.json({ method: "POST", path: "/api/tokens", body, once: true });
  }

  revokeToken(id: string): Promise<TokenInfo> {
    return this.#connection.json({
      method: "POST",
      path: `/api/tokens/${encodeURIComponent(id)}/revoke`,
      once: true,
    });
  }

  /** Newest first. Times are Unix seconds. */
  audit(
    query: { user?: string; since?: number; until?: number; limit?: number } = {},
  ): Promise<AuditEntry[]> {
    return this.#connection.json({ method: "GET", path: "/api/audit", query });
  }
}
