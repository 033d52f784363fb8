// Users and their tokens. All are kept in memory too, so that knowing a caller costs one hash and no query.
import { createHash, randomBytes } from "node:crypto";
import { Limiter } from "../../base/async.ts";
import type { Clock } from "../../base/clock.ts";
import { DAY_MS, HOUR_MS } from "../../base/times.ts";
import { failure } from "../../protocol/failure.ts";
import { isAtLeast, type Role } from "../../protocol/roles.ts";
import type { Account, AccountStore, TokenRecord } from "../../state/account-store.ts";
import type { User } from "../../state/records.ts";
import { type Caller, forbidden, unauthenticated } from "../visit.ts";
import { OpenCalls } from "./open-calls.ts";

const LIFETIMES_MS = { api: 90 * DAY_MS, session: 12 * HOUR_MS, code: 60_000 };
/** Of each kind, for one user. */
const MAX_TOKENS = 100;
/** Safe as a word of a shell, a label of Kubernetes and a tag on every cloud. */
const NAME = /^[a-z](?:[a-z0-9_-]{0,30}[a-z0-9])?$/;

export interface Issued {
  secret: string;
  record: TokenRecord;
}

export interface AccountChange {
  role?: Role;
  monthlyBudget?: number | null;
}

const hashOf = (secret: string) => createHash("sha256").update(secret).digest("hex");
/** The start tells it from the id of the home's owner. */
const newId = () => `u-${randomBytes(4).toString("hex")}`;

export class Accounts {
  /** Is on record from the first change on, and so keeps its id in a container whose host name changes. */
  readonly owner: User;
  readonly openCalls: OpenCalls;
  readonly #store: AccountStore;
  readonly #clock: Clock;
  readonly #byId: Map<string, Account>;
  readonly #byHash: Map<string, TokenRecord>;
  #isOwnerStored: boolean;
  readonly #changes = new Limiter(1);

  static async load(store: AccountStore, clock: Clock, processUser: User): Promise<Accounts> {
    return new Accounts(store, clock, processUser, await store.accounts(), await store.tokens());
  }

  private constructor(
    store: AccountStore,
    clock: Clock,
    processUser: User,
    accounts: Account[],
    tokens: TokenRecord[],
  ) {
    const stored = accounts.find((account) => account.isOwner);
    const owner: Account = stored ?? { ...processUser, role: "admin", monthlyBudget: null, isOwner: true };
    this.owner = { id: owner.id, name: owner.name };
    this.openCalls = new OpenCalls(clock);
    this.#store = store;
    this.#clock = clock;
    this.#isOwnerStored = stored !== undefined;
    this.#byId = new Map([owner, ...accounts].map((account) => [account.id, account]));
    this.#byHash = new Map(tokens.map((token) => [token.hash, token]));
  }

  list(): Account[] {
    return [...this.#byId.values()].sort((a, b) => a.name.localeCompare(b.name));
  }

  byId(id: string): Account | undefined {
    return this.#byId.get(id);
  }

  named(name: string): Account {
    const account = this.list().find((candidate) => candidate.name === name);
    if (account) return account;
    throw failure("not_found", `There is no user named ${name}.`, { next: "Run `aloft users list`." });
  }

  /** Those that are still good, oldest first. */
  tokens(): TokenRecord[] {
    const live = [...this.#byHash.values()].filter((token) => token.expiresAt > this.#clock.now());
    return live.sort((a, b) => a.createdAt - b.createdAt);
  }

  authenticate(secret: string): Caller {
    const token = this.#byHash.get(hashOf(secret));
    const account = token && this.#byId.get(token.userId);
    if (!token || !account) throw unauthenticated("The token is not known here, or is no longer good.");
    if (token.expiresAt <= this.#clock.now()) throw unauthenticated("The token has expired.");
    return { user: { id: account.id, name: account.name }, role: account.role, isRemote: true, token };
  }

  add(by: Caller, name: string, { role = "user", monthlyBudget = null }: AccountChange): Promise<Account> {
    return this.#change(by, async () => {
      assertGoodName(name);
      if (this.list().some((account) => account.name.toLowerCase() === name)) {
        const next = `Run \`aloft users set ${name}\` to change them.`;
        throw failure("conflict", `There is already a user named ${name}.`, { next });
      }
      // Things belong to an id, so a later user of the same name inherits none.
      let id = newId();
      while (this.#byId.has(id)) id = newId();
      return this.#save({ id, name, role, monthlyBudget, isOwner: false });
    });
  }

  update(by: Caller, name: string, change: AccountChange): Promise<Account> {
    return this.#change(by, async () => {
      const before = this.named(name);
      const { role = before.role, monthlyBudget = before.monthlyBudget } = change;
      if (role !== "admin") assertNotOwner(before);
      const after = await this.#save({ ...before, role, monthlyBudget });
      if (!isAtLeast(role, before.role)) this.openCalls.end(by, ({ user }) => user.id === before.id);
      return after;
    });
  }

  remove(by: Caller, account: Account): Promise<void> {
    return this.#change(by, async () => {
      assertNotOwner(account);
      await this.#store.removeAccount(account.id);
      this.#byId.delete(account.id);
      for (const token of this.#byHash.values()) {
        if (token.userId === account.id) this.#byHash.delete(token.hash);
      }
      this.openCalls.end(by, ({ user }) => user.id === account.id);
    });
  }

  issue(by: Caller, name: string, wish: { label?: string; lifetimeMs?: number }): Promise<Issued> {
    return this.#change(by, async () => {
      if (by.token?.kind === "session") throw forbidden("A dashboard's session cannot issue tokens.");
      const expiresAt = this.#clock.now() + (wish.lifetimeMs ?? LIFETIMES_MS.api);
      const latest = by.role !== "admin" && by.token ? by.token.expiresAt : Number.POSITIVE_INFINITY;
      if (wish.lifetimeMs !== undefined && expiresAt > latest) {
        throw forbidden(
          `A new token cannot outlive yours, which expires at ${new Date(latest).toISOString()}.`,
          "Leave out --expires, or ask an admin for the token.",
        );
      }
      const label = wish.label ?? null;
      return this.#mint(by, this.named(name), { kind: "api", label, expiresAt: Math.min(expiresAt, latest) });
    });
  }

  /** Good once, for a minute, and only to open a session as the same user. */
  async issueCode(by: Caller, isFleeting = false): Promise<string> {
    const expiresAt = this.#clock.now() + LIFETIMES_MS.code;
    const terms = { kind: "code", label: null, parentId: by.token?.id, expiresAt, isFleeting } as const;
    return (await this.#change(by, () => this.#mint(by, by.user, terms))).secret;
  }

  openSession(by: Caller): Promise<Issued> {
    return this.#change(by, async () => {
      const code = by.token;
      if (code?.kind !== "code") {
        throw forbidden("A session is opened with a one-time code.", "Run `aloft dashboard`.");
      }
      this.#byHash.delete(code.hash);
      const parent = this.tokens().find((token) => token.id === code.parentId);
      if (code.parentId && !parent) throw unauthenticated("The token that made this link has expired.");
      const ends = this.#clock.now() + LIFETIMES_MS.session;
      const expiresAt = Math.min(ends, parent?.expiresAt ?? ends);
      const terms = { label: null, parentId: parent?.id, expiresAt, isFleeting: code.isFleeting };
      return this.#mint(by, by.user, { kind: "session", ...terms });
    });
  }

  revoke(by: Caller, id: string): Promise<void> {
    return this.#change(by, () => this.#drop(by, [id]));
  }

  /** One at a time, and only by a caller whose rights have outlasted the wait. */
  #change<T>(by: Caller, apply: () => Promise<T>): Promise<T> {
    return this.#changes.run(async () => {
      if (by.token && !(this.#byHash.has(by.token.hash) && this.byId(by.user.id)?.role === by.role)) {
        throw unauthenticated("The token is no longer good.");
      }
      const owner = this.byId(this.owner.id);
      if (owner && !this.#isOwnerStored) await this.#save(owner);
      this.#isOwnerStored = true;
      return apply();
    });
  }

  async #save(account: Account): Promise<Account> {
    await this.#store.saveAccount(account);
    this.#byId.set(account.id, account);
    return account;
  }

  async #mint(
    by: Caller,
    user: User,
    terms: Pick<TokenRecord, "kind" | "label" | "parentId" | "expiresAt" | "isFleeting">,
  ): Promise<Issued> {
    await this.#makeRoom(by, user, terms.kind);
    const secret = `aloft_${randomBytes(32).toString("base64url")}`;
    const record: TokenRecord = {
      ...terms,
      id: randomBytes(6).toString("hex"),
      hash: hashOf(secret),
      userId: user.id,
      createdAt: this.#clock.now(),
      createdBy: by.user.name,
    };
    if (record.kind !== "code" && !record.isFleeting) await this.#store.addToken(record);
    this.#byHash.set(record.hash, record);
    return { secret, record };
  }

  /** Forgets what has expired. The oldest code or session gives way to a new one, but a token may be in use. */
  async #makeRoom(by: Caller, user: User, kind: TokenRecord["kind"]): Promise<void> {
    const own = this.tokens().filter((token) => token.userId === user.id && token.kind === kind);
    const surplus = own.slice(0, Math.max(0, own.length - MAX_TOKENS + 1));
    if (surplus.length > 0 && kind === "api") {
      throw failure("conflict", `${user.name} has ${MAX_TOKENS} tokens, which is the limit.`, {
        next: "Run `aloft tokens revoke` for those that are not needed.",
      });
    }
    const expired = [...this.#byHash.values()].filter((token) => token.expiresAt <= this.#clock.now());
    const ids = [...expired, ...surplus].map((token) => token.id);
    await this.#drop(by, ids);
  }

  /** Takes their codes and sessions with them. */
  async #drop(by: Caller, ids: string[]): Promise<void> {
    const all = [...this.#byHash.values()];
    const dropped = new Set(ids);
    for (const id of dropped) {
      for (const token of all) if (token.parentId === id) dropped.add(token.id);
    }
    await this.#store.removeTokens([...dropped]);
    for (const token of all) if (dropped.has(token.id)) this.#byHash.delete(token.hash);
    this.openCalls.end(by, ({ token }) => token !== undefined && dropped.has(token.id));
  }
}

function assertGoodName(name: string): void {
  if (NAME.test(name)) return;
  throw failure("invalid_request", `${JSON.stringify(name)} cannot be a user's name.`, {
    next: "Use up to 32 lower-case letters, digits, - and _. Start with a letter, and end with a letter or a digit.",
  });
}

export function assertNotOwner({ name, isOwner }: Account): void {
  if (!isOwner) return;
  throw failure("conflict", `${name} owns the server's home, and so is always an admin.`, {
    next: "To end their access over the network, revoke their tokens.",
  });
}
