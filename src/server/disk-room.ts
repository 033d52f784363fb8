import { AloftError } from "../protocol/failure.ts";
import { refusalForRoom } from "../state/write-ahead-log.ts";
import { IS_REPEAT, type Spending } from "./spend/budgets.ts";
import type { Visit } from "./visit.ts";

/** A request that is sent again after it was accepted must not be told that it was refused. */
export async function assertRoomOnDisk(
  visit: Visit,
  kind: Spending,
  { request_id: id, name }: { request_id?: string; name?: string },
): Promise<void> {
  const refusal = refusalForRoom(visit.home);
  if (refusal && !(id && (await IS_REPEAT[kind](visit, id, name)))) throw new AloftError(refusal);
}
