// Everything that the cluster loops touch outside themselves. A simulation supplies its own.
import type { Clock } from "../base/clock.ts";
import type { CallName, CallReply, CallRequest } from "../protocol/agent.ts";
import type { Progress } from "../protocol/api.ts";
import type { Operation } from "../providers/provider.ts";
import type { Providers } from "../providers/registry.ts";
import type { ClusterRecord, Work } from "../state/records.ts";
import type { Change, Store } from "../state/store.ts";
import type { Storage } from "../storage/storage.ts";
import type { SharedBlocks } from "./shared-blocks.ts";

export type Reach = Pick<Operation, "signal" | "progress">;

export interface Agents {
  call<Name extends CallName>(
    cluster: ClusterRecord,
    node: number,
    name: Name,
    request: CallRequest<Name>,
    reach: Reach,
  ): Promise<CallReply<Name>>;
  /** Aloft is about to stop or delete the nodes, or those from an index on, so losing them is no news. */
  disconnect(cluster: ClusterRecord, from?: number): void;
}

export interface Shipment {
  /** Variables that describe a git workdir. */
  envs: Record<string, string>;
  commit: string | null;
  sentFiles: number;
  warnings: string[];
}

export interface World {
  clock: Clock;
  store: Store;
  installation: string;
  providers: Providers;
  blocks: SharedBlocks;
  agents: Agents;
  storage: Pick<Storage, keyof Storage>;
  /** Brings a git workdir to this machine, where `shipFiles` then finds it. */
  fetchRepository(work: Work, signal: AbortSignal): Promise<void>;
  /** Copies the workdir, and the file mounts if asked, to every node. */
  shipFiles(cluster: ClusterRecord, work: Work, withMounts: boolean, reach: Reach): Promise<Shipment>;
  /** For a node that could not fetch rclone itself. See attach-buckets.ts. */
  sendRclone(cluster: ClusterRecord, node: number, build: string, reach: Reach): Promise<void>;
  sshKeys(): Promise<{ hostKey: string; authorizedKey: string }>;
  /** For loops that come by the thousand. SQLite answers at once, so without it they would let no request in. */
  giveWay?(): Promise<void>;
  /** Those who watch. They must not throw. */
  observer: {
    requestChanged(id: string): void;
    progressed(requestId: string, progress: Progress): void;
    /** A cluster has come, gone or changed its status or size. The change is reported to its user only after this. */
    statusChanged(name: string, cluster: ClusterRecord | undefined): Promise<string[]>;
    recorded?(change: Change): void;
    bug(error: unknown): void;
  };
}
