// Users, their tokens, and the record of what they did. Times are Unix seconds.
import type { Role } from "./roles.ts";

export interface UserInfo {
  id: string;
  name: string;
  role: Role;
  /** Dollars for each UTC month, or null for no limit. */
  monthly_budget: number | null;
  /** The home's owner, who is the private socket's caller and always an admin. */
  is_owner: boolean;
}

export interface UserRemoved {
  name: string;
  /** What they still owned, such as `cluster dev`. Only admins can change it now. */
  left_behind: string[];
}

export interface TokenInfo {
  id: string;
  user_name: string;
  /** A `session` is a dashboard's login. */
  kind: "api" | "session";
  label: string | null;
  created_at: number;
  created_by: string;
  expires_at: number;
}

export interface IssuedToken extends TokenInfo {
  /** The secret, which the server cannot give again. */
  token: string;
}

export interface Session {
  token: string;
  expires_at: number;
  user: { id: string; name: string };
  role: Role;
}

export interface AuditEntry {
  id: number;
  time: number;
  /** Null if the caller had no valid token. */
  user_name: string | null;
  user_id: string | null;
  token_id: string | null;
  /** The client's address, or `socket`. */
  address: string;
  /** The route's id, or null if the call was refused before it reached one. */
  operation: string | null;
  method: string;
  path: string;
  /** What was named in the call or made by it, beyond what the path says. */
  subject: Record<string, string>;
  status: number;
  /** `ok`, or the failure's code or class. */
  outcome: string;
  /** Above 1, this is the first of so many refusals in a minute, which were too many to list. */
  count: number;
}
