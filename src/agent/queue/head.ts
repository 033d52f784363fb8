import type { Topology } from "../../protocol/agent.ts";
import type { Buckets } from "../buckets/buckets.ts";
import type { ThisNode } from "../this-node.ts";
import type { JobStore } from "./job-store.ts";
import type { Workers } from "./workers.ts";

/** What the parts that run a cluster's jobs share. A worker has one too, whose queue stays empty. */
export interface Head {
  node: ThisNode;
  store: JobStore;
  workers: Workers;
  buckets: Buckets;
  /** Throws until the launch has told the head of its nodes. */
  topology(): Topology;
}
