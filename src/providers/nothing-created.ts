// For `Provider.create`: a failure with the code `nothing_created` is not followed by a delete.
import { AloftError } from "../protocol/failure.ts";

export function withNothingCreated(error: unknown): unknown {
  if (!(error instanceof AloftError)) return error;
  return new AloftError({ ...error.failure, code: "nothing_created" }, { cause: error.cause });
}

/** For work that changes nothing, so that its failure needs no cleanup. */
export async function beforeAnythingIsMade<T>(work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw withNothingCreated(error);
  }
}
