import type { LocalSteps, StepHost } from "../steps/step-host.ts";
import type { ThisNode } from "../this-node.ts";
import { type Patience, WorkerLink } from "./worker-link.ts";

/** The cluster's nodes, as the head reaches them. */
export class Workers {
  readonly #node: ThisNode;
  readonly #ownSteps: LocalSteps;
  readonly #links = new Map<number, WorkerLink>();

  constructor(node: ThisNode, ownSteps: LocalSteps) {
    this.#node = node;
    this.#ownSteps = ownSteps;
  }

  link(index: number): WorkerLink {
    const link = this.#links.get(index) ?? new WorkerLink(this.#node, index);
    this.#links.set(index, link);
    return link;
  }

  /** A node that is added later under one of these indexes is another machine. */
  forgetFrom(size: number): void {
    for (const [index, link] of this.#links) {
      if (index < size) continue;
      link.declareLost("it has been removed from the cluster");
      this.#links.delete(index);
    }
  }

  all(): WorkerLink[] {
    const nodes = this.#node.settings.current.topology?.nodes ?? [];
    return nodes.slice(1).map((_, position) => this.link(position + 1));
  }

  steps(index: number, patience: Patience): StepHost {
    return index === 0 ? this.#ownSteps : this.link(index).steps(patience);
  }
}
