// Whose a record is, and who may change it. Pure.
import { failure } from "../protocol/failure.ts";
import type { Role } from "../protocol/roles.ts";
import type { User } from "./records.ts";

/** Whoever asks for a change. */
export interface Actor {
  user: User;
  role: Role;
}

const HOME_OWNER = "";

export const isTeamId = (id: string) => /^u-[0-9a-f]{8}$/.test(id);

/** All that is not a team account's is the home's owner's, whose id changes with the name of the host. */
export function ownerOf(user: User | undefined): string {
  return user && isTeamId(user.id) ? user.id : HOME_OWNER;
}

export function isOwn(actor: Pick<Actor, "user">, user: User | undefined): boolean {
  return ownerOf(actor.user) === ownerOf(user);
}

export function mayChange(actor: Actor, user: User | undefined): boolean {
  return actor.role === "admin" || (actor.role === "user" && isOwn(actor, user));
}

/** `what` begins a sentence, such as `Cluster dev`. */
export function assertOwns(actor: Actor, what: string, user: User | undefined, next?: string): void {
  if (mayChange(actor, user)) return;
  const name = user?.name ?? "the server's owner";
  throw failure("permission", `${what} belongs to ${name}.`, {
    code: "forbidden",
    next: next ?? `Ask ${name} or an admin.`,
  });
}

/** To answer with what another call did would report work as done that was never begun. */
export function requestIdTaken(id: string) {
  return failure("conflict", `The request id ${id} was given to another request.`, {
    code: "request_id_taken",
    next: "Give each request a random id of its own.",
  });
}
