// Finds machines for a cluster that has never been up. Only such a cluster may move, as it has no data to lose.
import type { Config } from "../config/load.ts";
import { isBlockedBy, scopeOf } from "../planner/blocks.ts";
import { type Option, shapeKey } from "../planner/rank.ts";
import { AloftError, type Failure, summarize } from "../protocol/failure.ts";
import { hostsOf, type Offer } from "../protocol/offer.ts";
import type { Fleet, Placement } from "../state/records.ts";
import { refuseUnusedLogin } from "./containers.ts";
import { nameOnCloud, placeLabel } from "./labels.ts";
import { cleanupFailure, launchFailure } from "./launch-failure.ts";
import { createMachines, deleteMachines } from "./machines.ts";
import { noEffectOnPlace } from "./no-effect.ts";
import { PASSING_FAULTS, READ_DEADLINE_MS, withRetries } from "./retry.ts";
import { type Survey, survey } from "./survey.ts";
import type { Turn } from "./turn.ts";

export interface Search extends Placement {
  config: Config;
  mustStop: boolean;
}

/** One round over every place that fits. It takes up an attempt that a crash cut short. */
export async function failOver(turn: Turn, search: Search): Promise<void> {
  if (turn.cluster.everUp) throw new Error("A cluster that has been up must never be moved.");
  if (turn.cluster.fleet?.state === "releasing") await discardMachines(turn);
  if (turn.cluster.fleet && (await tryCreate(turn, "again"))) return;

  const { providers, blocks } = turn.world;
  const { demand } = turn.cluster;
  const { options, rejections } = await surveyPatiently(turn, search);
  for (const skipped of rejections.filter((reason) => reason.class !== "infeasible" && options.length > 0)) {
    await turn.save({ note: { type: "note", message: `Skipped: ${summarize(skipped)}`, failure: skipped } });
  }

  let left = options.toSorted((a, b) => standing(a.offer, search) - standing(b.offer, search));
  for (let applied = 0; ; ) {
    turn.signal.throwIfAborted();
    const { attempts } = turn.request;
    for (const attempt of attempts.slice(applied))
      left = left.filter(({ offer }) => !isBlockedBy(attempt, offer));
    applied = attempts.length;
    // What failed for another launch is tried last, not never: a launch fails only on its own evidence.
    const next = left.find(({ offer }) => !blocks.isBlocked(offer, demand.numNodes, turn.now())) ?? left[0];
    if (!next) throw new AloftError(launchFailure(providers, attempts, rejections));
    if ((await recordIntent(turn, next, search.config)) && (await tryCreate(turn, "first"))) return;
  }
}

/** A provider that is throttled for a moment must not send the launch to a dearer one. */
async function surveyPatiently(turn: Turn, { config, mustStop }: Search): Promise<Survey> {
  let found: Survey | undefined;
  const look = async () => {
    found = await survey(turn.world.providers, { ...turn.cluster.demand, mustStop }, config);
    const passing = found.rejections.find((reason) => PASSING_FAULTS.includes(reason.class));
    if (passing) throw new AloftError(passing);
    return found;
  };
  try {
    return await withRetries(look, {
      clock: turn.world.clock,
      signal: turn.signal,
      deadlineMs: READ_DEADLINE_MS,
    });
  } catch (error) {
    failureOf(turn, error);
    if (!found) throw error;
    return found;
  }
}

const isSamePlace = (a: Offer, b: Offer) => a.cloud === b.cloud && a.region === b.region && a.zone === b.zone;

/** Lower is tried sooner. */
function standing(offer: Offer, { first = [], preferred, avoided }: Placement): number {
  const turn = first.findIndex((one) => isSamePlace(one, offer) && shapeKey(one) === shapeKey(offer));
  if (turn >= 0) return turn - first.length;
  const sharesRegion = (other?: Offer) => offer.cloud === other?.cloud && offer.region === other.region;
  if (sharesRegion(preferred)) return offer.zone === preferred?.zone ? -2 : -1;
  // Spot elsewhere comes first, but a preemption is no reason to pay for on-demand while spot may be there.
  if (!avoided?.spot) return sharesRegion(avoided) ? 1 : 0;
  if (!offer.spot) return offer.hourlyCost > avoided.hourlyCost ? 2 : 0;
  return sharesRegion(avoided) ? 1 : 0;
}

/** Written before the provider is called, so that whatever it makes can be found after any crash. */
async function recordIntent(turn: Turn, { offer, resources }: Option, config: Config): Promise<boolean> {
  const { providers, clock, installation } = turn.world;
  const provider = await providers.get(offer.cloud);
  let account: string | null;
  try {
    account = await withRetries(() => provider.account(config), {
      clock,
      signal: turn.signal,
      deadlineMs: READ_DEADLINE_MS,
    });
  } catch (error) {
    const cause: Failure = { ...failureOf(turn, error), scope: { place: "cloud", shape: "any" } };
    await noteFailedAttempt(turn, offer, cause, null);
    return false;
  }
  const id = clock.uuid();
  const { numNodes, volumes } = turn.cluster.demand;
  const nodes = numNodes * hostsOf(offer);
  const names = { clusterName: turn.name, nameOnCloud: nameOnCloud(turn.name, id) };
  const fleet: Fleet = {
    allocation: {
      id,
      installation,
      ...names,
      nodes,
      offer,
      labels: resources.labels,
      resources,
      ...(volumes?.length && { volumes }),
      notes: null,
    },
    resources,
    account,
    config,
    state: "creating",
    machines: [],
    changedAt: turn.now(),
    doubtUntil: null,
  };
  const what = nodes === 1 ? turn.name : `${nodes} nodes for ${turn.name}`;
  await turn.step(`Launching ${what} on ${placeLabel(providers, offer)}`, { cluster: { fleet } });
  return true;
}

async function tryCreate(turn: Turn, time: "first" | "again"): Promise<boolean> {
  const { offer, nodes } = turn.fleet.allocation;
  let mayExist = time === "again";
  try {
    await refuseUnusedLogin(turn);
    await createMachines(turn, () => {
      mayExist = true;
    });
    turn.world.blocks.disprove(offer, nodes / hostsOf(offer));
    await warnOfPlace(turn);
    return true;
  } catch (error) {
    const cause = failureOf(turn, error);
    // Where creating is forbidden so is deleting, and a cleanup that can never succeed would end the failover.
    if (mayExist) await abandonMachines(turn, cause);
    else await noteFailedAttempt(turn, offer, cause, null);
    return false;
  }
}

/** The plan that the user saw may have been for another place, and a caller of the API need not ask for one. */
async function warnOfPlace(turn: Turn): Promise<void> {
  const { order } = turn.request;
  if (order?.kind !== "launch") return;
  const option = { offer: turn.fleet.allocation.offer, resources: turn.fleet.resources };
  await turn.warn(...(await noEffectOnPlace(turn.world.providers, option, order)));
}

export async function abandonMachines(turn: Turn, cause: Failure): Promise<void> {
  await noteFailedAttempt(turn, turn.fleet.allocation.offer, cause, { ...turn.fleet, state: "releasing" });
  await discardMachines(turn);
}

async function noteFailedAttempt(
  turn: Turn,
  offer: Offer,
  cause: Failure,
  fleet: Fleet | null,
): Promise<void> {
  const attempt = { offer, failure: { ...cause, scope: scopeOf(cause) } };
  turn.world.blocks.learn(attempt, turn.cluster.demand.numNodes, turn.now());
  const message = `${placeLabel(turn.world.providers, offer)} ${offer.instanceType}: ${summarize(cause)}`;
  await turn.save({
    cluster: { fleet },
    request: { attempts: [...turn.request.attempts, attempt] },
    note: { type: "attempt", message, failure: attempt.failure },
  });
}

/** An error does not prove that nothing was made. Until it is all gone, nothing else is tried. */
export async function discardMachines(turn: Turn): Promise<void> {
  if (turn.cluster.everUp)
    throw new Error("A cluster that has been up must never lose its machines to a launch.");
  const place = placeLabel(turn.world.providers, turn.fleet.allocation.offer);
  try {
    await deleteMachines(turn);
  } catch (error) {
    throw new AloftError(
      cleanupFailure(turn.world.providers, place, turn.request.attempts, failureOf(turn, error)),
    );
  }
  await turn.save({ cluster: { fleet: null } });
}

/** A provider's verdict. A cancellation, or a fault of our own, is not one, and ends the launch. */
export function failureOf(turn: Turn, error: unknown): Failure {
  turn.signal.throwIfAborted();
  if (error instanceof AloftError) return error.failure;
  throw error;
}
