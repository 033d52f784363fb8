// Connections to contexts, and the note by which a cluster remembers where it is.

import { createHash } from "node:crypto";
import * as z from "zod";
import { isLoopback } from "../../base/hosts.ts";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import type { Volume } from "../../task/types.ts";
import type { Allocation, Operation } from "../provider.ts";
import { Connection } from "./api/connection.ts";
import { authorityOf } from "./api/credentials.ts";
import { Namespace } from "./api/namespace.ts";
import { Kubeconfig } from "./kubeconfig.ts";
import { namespacesOf } from "./pod-volumes.ts";
import { settingsOf } from "./settings.ts";

const notesSchema = z.object({
  namespace: z.string(),
  server: z.string(),
  /** A hash of the cluster's certificate authority. */
  authority: z.string().nullable(),
});
type Notes = z.infer<typeof notesSchema>;

export class Contexts {
  readonly #connections = new Map<string, { entry: string; connection: Connection }>();

  /** Where new clusters go, unless a volume has them go to `pinned`. */
  namespaceIn(context: string, config: Config, pinned?: string): Namespace {
    const connection = this.#connection(context);
    return new Namespace(
      connection,
      pinned ?? settingsOf(config, context).namespace ?? connection.context.namespace,
    );
  }

  /** Where a cluster is, whatever has become of the settings since. */
  namespaceOf({ offer, notes, volumes }: Allocation, { config, signal }: Operation): Namespace {
    const usual = this.namespaceIn(offer.region ?? "", config, namespacesOf(volumes)[0]);
    return new Namespace(
      usual.connection,
      notesSchema.safeParse(notes).data?.namespace ?? usual.namespace,
      signal,
    );
  }

  namespaceOfVolume(volume: Volume): Namespace {
    const connection = this.#connection(volume.region ?? "");
    const namespace = new Namespace(connection, notesSchema.parse(volume.notes).namespace);
    assertVolumeIsHere(namespace, volume);
    return namespace;
  }

  #connection(name: string): Connection {
    const context = new Kubeconfig().context(name);
    const entry = JSON.stringify(context);
    const known = this.#connections.get(name);
    if (known?.entry === entry) return known.connection;
    const connection = new Connection(context);
    this.#connections.set(name, { entry, connection });
    return connection;
  }
}

export function notesFor({ connection: { context }, namespace }: Namespace): Notes {
  const authority = authorityOf(context)?.trim();
  return {
    namespace,
    server: context.cluster.server,
    authority: authority ? createHash("sha256").update(authority).digest("hex") : null,
  };
}

/** A context's name can pass to another cluster, where finding no pods would prove nothing. */
export function assertSameCluster(namespace: Namespace, { notes, clusterName }: Allocation): void {
  assertLeadsTo(namespace, notes, `Cluster ${clusterName}`, `aloft down --purge ${clusterName}`);
}

export function assertVolumeIsHere(namespace: Namespace, { notes, name }: Volume): void {
  assertLeadsTo(namespace, notes, `Volume ${name}`, `aloft volumes delete --purge ${name}`);
}

function assertLeadsTo(namespace: Namespace, notes: unknown, subject: string, purge: string): void {
  const then = notesSchema.safeParse(notes).data;
  if (!then) return;
  const now = notesFor(namespace);
  // A tunnel's port says nothing about what is at its end.
  const isTunnelled =
    then.authority !== null && [then, now].some(({ server }) => isLoopback(new URL(server)));
  if (isTunnelled ? then.authority === now.authority : then.server === now.server) return;
  throw failure(
    "auth",
    `${subject} was made at ${then.server}, but Kubernetes context ${namespace.context} now leads to another cluster.`,
    {
      code: "wrong_account",
      next: `Point the context back. If that cluster no longer exists, run \`${purge}\`.`,
    },
  );
}
