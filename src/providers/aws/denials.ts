// A policy can be regional, so one denial rules out one region. The same denial in several rules out AWS.
import { AloftError } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import { awsCode } from "./errors.ts";

const REGIONS_TO_GIVE_UP = 3;

export class Denials {
  readonly #regions = new Set<string>();

  async watch<T>(region: string, launch: Promise<T>): Promise<T> {
    try {
      const result = await launch;
      this.#regions.clear();
      return result;
    } catch (error) {
      const isDenial = ["UnauthorizedOperation", "AccessDenied"].includes(awsCode(error));
      if (!(error instanceof AloftError) || !isDenial) throw error;
      if (this.#regions.add(region).size < REGIONS_TO_GIVE_UP) throw error;
      // The next launch starts afresh, as the policy may have been mended.
      this.#regions.clear();
      throw new AloftError({ ...error.failure, scope: WHOLE_CLOUD });
    }
  }
}
