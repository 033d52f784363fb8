import { Notifier } from "../base/async.ts";

/** Counts what is going on at this node. */
export class Usage {
  readonly changes = new Notifier();
  readonly counts = { terminals: 0, transfers: 0, logReaders: 0 };

  add(kind: keyof Usage["counts"], amount: number): void {
    this.counts[kind] += amount;
    this.changes.notify();
  }

  async during<T>(kind: keyof Usage["counts"], work: () => Promise<T>): Promise<T> {
    this.add(kind, 1);
    try {
      return await work();
    } finally {
      this.add(kind, -1);
    }
  }
}
