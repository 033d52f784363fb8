// What a node does through its provider's own means, so that it needs no server.
import type { Notice } from "../../protocol/agent.ts";

export interface Platform {
  /** How much of a job's log fits in its last words. */
  readonly lastWordsLogBytes: number;
  /** Puts the text where `Provider.lastWords` finds it once the node is gone. */
  leaveLastWords(text: string): Promise<void>;
  /**
   * Ends the node's processes, and stops paying for it: for good if `down`. Each node does this for itself,
   * the head once its workers have the order. `workersGone` settles when they have exited or fallen silent.
   * It is tried again for as long as it fails.
   */
  retire(down: boolean, workersGone?: Promise<unknown>): Promise<void>;
  /** For as long as the agent runs. */
  watchForNotices?(receive: (notice: Notice) => void): void;
  /** Gives the machine up after such a notice, where it would otherwise be held until its time ran out. */
  vacate?(): void;
  /** A token of the node's own identity, for Cloud Storage. It ends at `expiresAt`, in ms since 1970. */
  gcsToken?: () => Promise<{ accessToken: string; expiresAt: number }>;
}
