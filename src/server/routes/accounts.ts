// Users, tokens and the dashboard's sessions.
import * as z from "zod";
import type { IssuedToken, Session, TokenInfo, UserInfo, UserRemoved } from "../../protocol/accounts.ts";
import { failure } from "../../protocol/failure.ts";
import { ROLES } from "../../protocol/roles.ts";
import type { Account, TokenRecord } from "../../state/account-store.ts";
import { assertNotOwner } from "../access/accounts.ts";
import { belongingsOf } from "../access/belongings.ts";
import { query } from "../http/input.ts";
import { route } from "../http/route.ts";
import { forbidden, type Visit } from "../visit.ts";

const MAX_LIFETIME_SECONDS = 3650 * 86_400;

const userFields = {
  role: z.enum(ROLES).optional(),
  monthly_budget: z.number().min(0).nullable().optional(),
};

export const accountRoutes = [
  route({
    id: "listUsers",
    method: "GET",
    path: "/users",
    summary: "List the users",
    access: "viewer",
    reply: { json: "UserInfo[]" },
    handle: ({ visit }) => visit.accounts.list().map(userInfo),
  }),
  route({
    id: "addUser",
    method: "POST",
    path: "/users",
    summary: "Add a user",
    access: "admin",
    body: z.strictObject({ name: z.string().max(200), ...userFields }),
    reply: { json: "UserInfo" },
    async handle({ visit: { accounts, caller }, body: { name, role, monthly_budget: monthlyBudget } }) {
      return userInfo(await accounts.add(caller, name, { role, monthlyBudget }));
    },
  }),
  route({
    id: "updateUser",
    method: "POST",
    path: "/users/:name",
    summary: "Change a user's role or budget",
    access: "admin",
    body: z.strictObject(userFields),
    reply: { json: "UserInfo" },
    async handle({ visit: { accounts, caller }, params, body: { role, monthly_budget: monthlyBudget } }) {
      return userInfo(await accounts.update(caller, params.name, { role, monthlyBudget }));
    },
  }),
  route({
    id: "removeUser",
    method: "POST",
    path: "/users/:name/remove",
    summary: "Remove a user and their tokens. One who still owns things needs `force`",
    access: "admin",
    body: z.strictObject({ force: z.boolean().optional() }),
    reply: { json: "UserRemoved" },
    async handle({ visit, params: { name }, body }): Promise<UserRemoved> {
      const account = visit.accounts.named(name);
      assertNotOwner(account);
      const belongings = await belongingsOf(visit, account.id);
      if (belongings.length > 0 && !body.force) throw stillOwns(name, belongings);
      await visit.accounts.remove(visit.caller, account);
      return { name, left_behind: belongings };
    },
  }),
  route({
    id: "listTokens",
    method: "GET",
    path: "/tokens",
    summary: "List your tokens or, as an admin, everyone's",
    access: "viewer",
    query: z.strictObject({ user: query.text }),
    reply: { json: "TokenInfo[]" },
    handle({ visit, query: { user } }) {
      const chosen = user === undefined ? undefined : managedAccount(visit, user);
      const tokens = managedTokens(visit).filter((token) => !chosen || token.userId === chosen.id);
      return tokens.map((token) => tokenInfo(visit, token));
    },
  }),
  route({
    id: "createToken",
    method: "POST",
    path: "/tokens",
    summary: "Issue a token for yourself or, as an admin, for anyone",
    access: "viewer",
    body: z.strictObject({
      user: z.string().max(200).optional(),
      label: z
        .string()
        .max(100)
        .regex(/^\P{Cc}*$/u, "expected one line of text")
        .optional(),
      expires_in_seconds: z.number().min(1).max(MAX_LIFETIME_SECONDS, "expected at most 10 years").optional(),
    }),
    reply: { json: "IssuedToken" },
    async handle({ visit, body: { user, label, expires_in_seconds: seconds } }): Promise<IssuedToken> {
      const { name } = managedAccount(visit, user ?? visit.caller.user.name);
      const lifetimeMs = seconds && Math.round(seconds * 1000);
      const { secret, record } = await visit.accounts.issue(visit.caller, name, { label, lifetimeMs });
      return { ...tokenInfo(visit, record), token: secret };
    },
  }),
  route({
    id: "revokeToken",
    method: "POST",
    path: "/tokens/:id/revoke",
    summary: "Revoke a token, and end its streams, tunnels and sessions",
    access: "viewer",
    reply: { json: "TokenInfo" },
    handle: ({ visit, params }) => revoke(visit, params.id),
  }),
  route({
    id: "openSession",
    method: "POST",
    path: "/sessions",
    summary: "Exchange the one-time code that this is called with for a session's token",
    access: "viewer",
    reply: { json: "Session" },
    async handle({ visit: { accounts, caller } }): Promise<Session> {
      const { secret, record } = await accounts.openSession(caller);
      return { token: secret, expires_at: record.expiresAt / 1000, user: caller.user, role: caller.role };
    },
  }),
  route({
    id: "logout",
    method: "POST",
    path: "/logout",
    summary: "Revoke the token that this is called with",
    access: "viewer",
    reply: { json: "TokenInfo" },
    handle({ visit }) {
      const { token } = visit.caller;
      if (!token) throw failure("invalid_request", "The private socket has no token to revoke.");
      return revoke(visit, token.id);
    },
  }),
];

async function revoke(visit: Visit, id: string): Promise<TokenInfo> {
  const token = managedTokens(visit).find((candidate) => candidate.id === id);
  if (!token) {
    // The id is not repeated, in case it is the secret itself.
    throw failure("not_found", "You have no token with that id.", { next: "Run `aloft tokens list`." });
  }
  await visit.accounts.revoke(visit.caller, id);
  return tokenInfo(visit, token);
}

function managedAccount({ accounts, caller }: Visit, name: string): Account {
  if (caller.role === "admin" || name === caller.user.name) return accounts.named(name);
  throw forbidden("Only an admin may manage another user's tokens.");
}

function managedTokens({ accounts, caller }: Visit): TokenRecord[] {
  const tokens = accounts.tokens().filter((token) => token.kind !== "code");
  return caller.role === "admin" ? tokens : tokens.filter((token) => token.userId === caller.user.id);
}

function stillOwns(name: string, belongings: string[]) {
  const more = belongings.length > 20 ? ` and ${belongings.length - 20} more` : "";
  return failure("conflict", `${name} still owns ${belongings.slice(0, 20).join(", ")}${more}.`, {
    code: "user_owns_things",
    next: "Remove those first, or add --force to leave them running, for admins to manage.",
  });
}

function userInfo({ id, name, role, monthlyBudget, isOwner }: Account): UserInfo {
  return { id, name, role, monthly_budget: monthlyBudget, is_owner: isOwner };
}

function tokenInfo({ accounts }: Visit, token: TokenRecord): TokenInfo {
  return {
    id: token.id,
    user_name: accounts.byId(token.userId)?.name ?? token.userId,
    kind: token.kind === "api" ? "api" : "session",
    label: token.label,
    created_at: token.createdAt / 1000,
    created_by: token.createdBy,
    expires_at: token.expiresAt / 1000,
  };
}
