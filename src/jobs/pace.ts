// Puts the spot policy's questions to a task's record. Pure.
//
// The policy wants to know where spot is up, and a cloud tells that only to a launch. So it is asked what it
// would do if spot were up, and a launch is tried only when the answer makes it worth knowing.
import type { Offer } from "../protocol/offer.ts";
import type { Market, Pace, TaskRecord } from "../state/job-records.ts";
import type { Deadline } from "../task/types.ts";
import { chooseMarket, NO_HISTORY, observe, type Situation, type SpotHistory } from "./spot-policy.ts";
import { workLeftSeconds } from "./usage.ts";

const DEFAULT_CHANGEOVER_SECONDS = 720;
export const NEVER = Number.MAX_SAFE_INTEGER;
const MAX_INTERVAL_SECONDS = 60;
/** For when a price could not be looked up. */
const USUAL_SPOT_PRICE = 0.33;
/** How many probes in a row may be needed to win the policy's trust, and still be worth beginning. */
const PROBES_AHEAD = 8;
const MAX_ZONES = 16;
const ANY_ZONE = "any";

const historyOf = (pace: Pace) => pace.history as SpotHistory;
const zoneOf = ({ cloud, region, zone }: Offer) => `${cloud}/${zone ?? region}`;

export function newPace(
  { due, workSeconds, checkpointSeconds, changeoverSeconds }: Deadline,
  now: number,
): Pace {
  return {
    dueAt: "at" in due ? due.at : now + due.inSeconds * 1000,
    workSeconds,
    savedSeconds: 0,
    checkpointSeconds,
    changeoverSeconds: changeoverSeconds ?? DEFAULT_CHANGEOVER_SECONDS,
    prices: null,
    history: NO_HISTORY,
    zones: [],
    lastSpot: null,
    notBefore: { spot: 0, on_demand: 0 },
  };
}

/** How often the policy is asked. */
export function intervalMs({ changeoverSeconds }: Pace): number {
  return Math.max(1, Math.min(MAX_INTERVAL_SECONDS, changeoverSeconds)) * 1000;
}

export function noteSpotUp(pace: Pace, offer: Offer, now: number): void {
  const zone = zoneOf(offer);
  pace.history = observe(historyOf(pace), zone, now / 1000, true);
  pace.zones = [zone, ...pace.zones.filter((other) => other !== zone)].slice(0, MAX_ZONES);
  pace.lastSpot = offer;
}

/** A launch tries the place where spot was last had first, so ending up elsewhere says that it was down. */
export function noteSpotLaunch(pace: Pace, got: Offer | undefined, now: number): void {
  const passedOver = pace.lastSpot ? [zoneOf(pace.lastSpot)] : [];
  const down = got ? passedOver.filter((zone) => zone !== zoneOf(got)) : pace.zones;
  for (const zone of down) pace.history = observe(historyOf(pace), zone, now / 1000, false);
  if (got) noteSpotUp(pace, got, now);
}

export function noteSpotLoss({ pace, attempt }: TaskRecord, now: number): void {
  const offer = attempt?.machines?.offer;
  if (!pace || !offer?.spot) return;
  pace.history = observe(historyOf(pace), zoneOf(offer), now / 1000, false);
  pace.lastSpot = null;
}

/** What the task should be on now. `spot` says whether spot is known, or supposed, to be there. */
export function wantedMarket(
  task: TaskRecord,
  pace: Pace,
  now: number,
  spot: "up" | "down",
): Market | "none" {
  const situation = situationOf(task, pace, now);
  // Past its own estimate nobody knows how much is left, so no more time is given away.
  if (situation.workLeft <= 0 || !isSpotOfUse(pace)) return situation.machine?.market ?? "on_demand";
  const { machine } = situation;
  if (machine?.market === "spot") return chooseMarket(withSpotUp(situation, machine.zone)).market;
  return chooseMarket(spot === "up" ? withSpotUp(situation, likeliestZone(pace)) : situation).market;
}

/** For a task on on-demand: whether finding spot, now or several times in a row, would make it move. */
export function isWorthProbing(task: TaskRecord, pace: Pace, now: number): boolean {
  let situation = situationOf(task, pace, now);
  const { changeover } = situation;
  for (let probe = 0; probe <= PROBES_AHEAD && situation.workLeft > 0 && isSpotOfUse(pace); probe++) {
    situation = withSpotUp(situation, likeliestZone(pace));
    if (chooseMarket(situation).market === "spot") return true;
    situation = { ...situation, now: situation.now + changeover, workLeft: situation.workLeft - changeover };
  }
  return false;
}

/** Such as on the user's own machines. The task then has nothing to weigh, and waits as any other does. */
export function isSpotRuledOut({ notBefore }: Pace): boolean {
  return notBefore.spot === NEVER;
}

function isSpotOfUse({ prices, notBefore, dueAt }: Pace): boolean {
  return notBefore.spot < dueAt && (prices?.spot ?? 0) < (prices?.onDemand ?? Infinity);
}

function likeliestZone(pace: Pace): string {
  return pace.zones[0] ?? ANY_ZONE;
}

function withSpotUp(situation: Situation, zone: string): Situation {
  return { ...situation, upZones: [zone], history: observe(situation.history, zone, situation.now, true) };
}

function situationOf(task: TaskRecord, pace: Pace, now: number): Situation {
  const { attempt } = task;
  const offer = attempt?.sent ? attempt.machines?.offer : undefined;
  const sinceAsked = (now - (attempt?.askedAt ?? now)) / 1000;
  const isWorking = !offer || attempt?.sent?.workingSince;
  const { spot, onDemand } = pace.prices ?? {};
  return {
    now: now / 1000,
    deadline: pace.dueAt / 1000,
    workLeft: workLeftSeconds(task, pace, now),
    changeover: pace.changeoverSeconds,
    changeoverLeft: isWorking ? 0 : Math.max(0, pace.changeoverSeconds - sinceAsked),
    lostWork: pace.checkpointSeconds,
    // A loss may go unnoticed for one interval, and the answer to it wait for another.
    interval: (2 * intervalMs(pace)) / 1000,
    spotPrice: spot && onDemand ? spot / onDemand : USUAL_SPOT_PRICE,
    machine: !offer ? null : offer.spot ? { market: "spot", zone: zoneOf(offer) } : { market: "on_demand" },
    upZones: [],
    history: historyOf(pace),
  };
}
