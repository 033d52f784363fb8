// A user who has spent their month's budget gets no new machines. What runs is left alone, as ending it would lose work.
import type { Clock } from "../../base/clock.ts";
import type { LaunchBody } from "../../protocol/api.ts";
import { AloftError, type Failure } from "../../protocol/failure.ts";
import type { Bill } from "../../state/bills.ts";
import type { User } from "../../state/records.ts";
import type { Visit } from "../visit.ts";
import { costsByUser, dateOf, monthStart } from "./report.ts";

/** Every job of a large array asks, and all at once. */
const FRESH_FOR_MS = 1000;

export interface BudgetSources {
  clock: Clock;
  budgetOf(user: User): number | null;
  billsReaching(time: number): Promise<Bill[]>;
}

export class Budgets {
  readonly #sources: BudgetSources;
  #month: { readAt: number; costs: Promise<Map<string, number>> } | undefined;

  constructor(sources: BudgetSources) {
    this.#sources = sources;
  }

  /** Why the user may launch nothing now, if that is so. */
  async refusal(user: User): Promise<Failure | null> {
    const budget = this.#sources.budgetOf(user);
    if (budget === null) return null;
    const now = this.#sources.clock.now();
    if (((await this.#monthCosts(now)).get(user.id) ?? 0) < budget) return null;
    return {
      class: "permission",
      code: "budget_spent",
      // Without the sum so far, which would make it news to a waiting job each time.
      message: `The monthly budget of ${user.name}, $${budget.toFixed(2)}, is spent.`,
      next: `It begins again on ${dateOf(monthStart(now, 1))} (UTC). An admin can raise it with \`aloft users set ${user.name} --budget DOLLARS\`.`,
    };
  }

  #monthCosts(now: number): Promise<Map<string, number>> {
    if (!this.#month || Math.abs(now - this.#month.readAt) >= FRESH_FOR_MS) {
      const from = monthStart(now);
      const costs = this.#sources.billsReaching(from).then((bills) => costsByUser(bills, from, now));
      this.#month = { readAt: now, costs };
    }
    return this.#month.costs;
  }
}

/** Each kind has request ids of its own. One that is known makes nothing new. */
export const IS_REPEAT = {
  cluster: async ({ world }: Visit, id: string) => (await world.store.request(id)) !== undefined,
  job: async ({ jobStore }: Visit, id: string) => (await jobStore.idsOfRequest(id)).length > 0,
  service: ({ serving }: Visit, id: string, name = "") => serving.versionMadeBy(name, id) !== undefined,
};

export type Spending = keyof typeof IS_REPEAT;

type Ask = Partial<Pick<LaunchBody, "request_id" | "resize" | "task">> & { name?: string };

/** Whoever is over their budget must still be able to spend less. An earlier request could leave nothing to shrink. */
async function onlyShrinks({ world: { store } }: Visit, { name = "", resize, task }: Ask): Promise<boolean> {
  const nodes = task?.overrides?.num_nodes;
  if (!resize || nodes === undefined || (await store.unfinishedRequests(name)).length > 0) return false;
  const cluster = await store.cluster(name);
  return cluster?.status === "UP" && nodes < cluster.demand.numNodes;
}

/** A request that is sent again after it was accepted must not be told that it was refused. */
export async function assertWithinBudget(visit: Visit, kind: Spending, ask: Ask): Promise<void> {
  const { request_id: id, name } = ask;
  const refusal = await visit.budgets.refusal(visit.caller.user);
  if (!refusal || (id && (await IS_REPEAT[kind](visit, id, name)))) return;
  if (!(await onlyShrinks(visit, ask))) throw new AloftError(refusal);
}
