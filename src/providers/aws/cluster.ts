// One allocation, for the length of one operation: its region's API, its notes, and how its things are found.
import type { Filter, ResourceType, TagSpecification } from "@aws-sdk/client-ec2";
import * as z from "zod";
import type { Allocation, Operation } from "../provider.ts";
import { LABELS } from "../vm/labels.ts";
import { Api, filters, given, toTags } from "./api.ts";
import type { Sessions } from "./session.ts";
import { labelsOf } from "./settings.ts";

const notesSchema = z.object({
  /** The cluster's own security group. */
  groupId: z.string().optional(),
  /** What could change between two tries of a launch, which must send the same request. */
  attempt: z
    .object({
      imageId: z.string(),
      subnetId: z.string(),
      reservation: z
        .object({ id: z.string(), isBlock: z.boolean(), placementGroup: z.string().optional() })
        .nullable(),
    })
    .optional(),
  /** When machines were last asked for, unless that was refused. A `launched` that is no older is the answer. */
  unansweredAt: z.number().optional(),
  /** Elastic addresses, each with the instance that it is for. */
  addresses: z.record(z.string(), z.string().nullable()).optional(),
  launched: z.object({ ids: z.array(z.string()), at: z.number() }).optional(),
  /** How often it has been shrunk, so that no growth repeats an earlier one's token. */
  shrinks: z.int().optional(),
  /** The instances that a resize has removed, which stay listed for an hour. */
  removed: z.array(z.string()).optional(),
});

export type Notes = z.infer<typeof notesSchema>;

export class Cluster {
  readonly allocation: Allocation;
  readonly operation: Operation;
  readonly api: Api;
  #notes: Notes;

  constructor(sessions: Sessions, allocation: Allocation, operation: Operation) {
    this.allocation = allocation;
    this.operation = operation;
    this.api = new Api(sessions, given(allocation.offer.region ?? undefined, "region"), operation.signal);
    this.#notes = notesSchema.parse(allocation.notes ?? {});
  }

  get notes(): Notes {
    return this.#notes;
  }

  async note(news: Notes): Promise<void> {
    this.#notes = { ...this.#notes, ...news };
    await this.operation.record(this.#notes);
  }

  /** Matches what was made for this allocation, and nothing of the user's. */
  get owned(): Filter[] {
    return filters({ [`tag:${LABELS.allocation}`]: this.allocation.id });
  }

  get tags(): { Key: string; Value: string }[] {
    return toTags(labelsOf(this.allocation, this.operation.config));
  }

  tagging(...types: ResourceType[]): TagSpecification[] {
    return types.map((ResourceType) => ({ ResourceType, Tags: this.tags }));
  }
}
