// A change is accepted at once and done later. `DONE` only means that it has ended, well or badly.
import { randomUUID } from "node:crypto";
import * as z from "zod";
import type { Api } from "./client.ts";
import { classify, errorSchema } from "./errors.ts";

const computeOperation = z.object({
  name: z.string(),
  status: z.string(),
  zone: z.string().optional(),
  region: z.string().optional(),
  operationType: z.string().optional(),
  targetLink: z.string().default(""),
  insertTime: z.string().default(""),
  httpErrorStatusCode: z.number().optional(),
  error: errorSchema.optional(),
});
type ComputeOperation = z.infer<typeof computeOperation>;

const tpuOperation = z.object({
  name: z.string(),
  done: z.boolean().default(false),
  error: errorSchema.optional(),
});

interface Change {
  method: "POST" | "PATCH" | "DELETE";
  body?: object;
  query?: Record<string, string>;
  startsBill?: boolean;
  isSpotCreate?: boolean;
  /** Called when the work has ended in an error, which a request with the same `requestId` would only get again. */
  onFailure?(): void;
}

export const lastPart = (link: string) => link.slice(link.lastIndexOf("/") + 1);

function scopeOf({ zone, region }: ComputeOperation): string {
  if (zone) return `zones/${lastPart(zone)}`;
  return region ? `regions/${lastPart(region)}` : "global";
}

async function untilDone(api: Api, begun: ComputeOperation): Promise<ComputeOperation> {
  if (begun.status === "DONE") return begun;
  const url = api.compute(`${scopeOf(begun)}/operations/${begun.name}`);
  return api.poll("an operation to end", async () => {
    const now = await api.get(url, computeOperation);
    return now.status === "DONE" ? now : undefined;
  });
}

export async function changeCompute(api: Api, url: string, change: Change): Promise<void> {
  const { method, body, startsBill, isSpotCreate } = change;
  const query = { requestId: randomUUID(), ...change.query };
  const begun = await api.send(url, { method, body, query, startsBill }, computeOperation);
  const { error, httpErrorStatusCode: status } = await untilDone(api, begun);
  if (!error) return;
  change.onFailure?.();
  throw classify(error, { status, isChange: true, isSpotCreate });
}

/** `target` is a regular expression for the end of a resource's path. */
export function operationsOn(api: Api, scope: string, target: string): Promise<ComputeOperation[]> {
  const filter = `targetLink eq ".*/${target}"`;
  return api.items(api.compute(`${scope}/operations`), computeOperation, { filter });
}

/** What is being created may not be listed yet. */
export async function awaitChangesTo(api: Api, scope: string, target: string): Promise<void> {
  for (const operation of await operationsOn(api, scope, target)) await untilDone(api, operation);
}

export async function changeTpu(api: Api, url: string, change: Change): Promise<void> {
  const { method, body, query, startsBill } = change;
  const begun = await api.send(url, { method, body, query, startsBill }, tpuOperation);
  const { error } = await api.poll("a TPU operation to end", async () => {
    const now = begun.done ? begun : await api.get(api.url("tpu", `v2/${begun.name}`), tpuOperation);
    return now.done ? now : undefined;
  });
  if (!error) return;
  change.onFailure?.();
  throw classify(error, { isChange: true });
}
