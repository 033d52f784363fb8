// A vCPU quota covers a family of instance types, which is more than a failure's scope can say. So once a launch
// has been refused one type, its others that need at least as much of that quota are refused here, unsent.
import { AloftError, type Failure } from "../../protocol/failure.ts";
import type { Cluster } from "./cluster.ts";
import { FAMILY_QUOTA_ERRORS } from "./error-rules.ts";
import { awsCode } from "./errors.ts";
import { quotaCode, quotaLimit } from "./quotas.ts";
import { isReserved } from "./reservations.ts";

const LIFETIME_MS = 10 * 60_000;

interface Refusal {
  instanceType: string;
  cpus: number;
  failure: Failure;
  until: number;
}

export class QuotaRefusals {
  readonly #refusals = new Map<string, Refusal>();

  async watch<T>({ api, allocation }: Cluster, launch: () => Promise<T>): Promise<T> {
    const { clusterName, resources, nodes, offer, notes } = allocation;
    const code = quotaCode(offer);
    if (!code || offer.cpus === null || isReserved(offer)) return launch();
    const { instanceType } = offer;
    const cpus = offer.cpus * nodes;
    const key = JSON.stringify([clusterName, resources, api.region, code]);

    for (const [other, { until }] of this.#refusals) if (until < Date.now()) this.#refusals.delete(other);
    const earlier = this.#refusals.get(key);
    // The same type again is a new launch, before which the user may have made room.
    if (earlier && notes === null && earlier.instanceType !== instanceType && earlier.cpus <= cpus) {
      const detail = `It was not tried, as ${earlier.instanceType} has just been refused.`;
      throw new AloftError({ ...earlier.failure, detail, code: "nothing_created" });
    }
    this.#refusals.delete(key);

    try {
      return await launch();
    } catch (error) {
      if (!(error instanceof AloftError) || !FAMILY_QUOTA_ERRORS.includes(awsCode(error))) throw error;
      const { failure, cause } = error;
      this.#refusals.set(key, { instanceType, cpus, failure, until: Date.now() + LIFETIME_MS });
      const limit = await quotaLimit(api, code);
      const allowance = limit === undefined ? "" : `, which allows ${limit} in all`;
      const message = `${failure.message} The cluster needs ${cpus} vCPUs of quota ${code}${allowance}.`;
      throw new AloftError({ ...failure, message }, { cause });
    }
  }
}
