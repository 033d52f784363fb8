// The objects of one namespace in one context.
import * as z from "zod";
import { failure } from "../../../protocol/failure.ts";
import type { Call, Connection } from "./connection.ts";
import { statusOf, tolerate, WHOLE_CONTEXT } from "./errors.ts";
import type { AnyObject, Kind } from "./objects.ts";

const PAGE_SIZE = "500";
const MAX_LISTING_RESTARTS = 3;
const METHODS: Record<string, string> = { create: "POST", patch: "PATCH", delete: "DELETE" };

export interface Selection {
  labelSelector?: string;
  fieldSelector?: string;
  allNamespaces?: boolean;
}

export interface Manifest {
  metadata: { name: string };
  [field: string]: unknown;
}

interface Details {
  name?: string;
  query?: Record<string, string>;
  body?: unknown;
  allNamespaces?: boolean | undefined;
}

const reviewSchema = z.object({ status: z.object({ allowed: z.boolean() }) });

export class Namespace {
  readonly connection: Connection;
  readonly context: string;
  readonly namespace: string;
  readonly signal: AbortSignal | undefined;

  constructor(connection: Connection, namespace: string, signal?: AbortSignal) {
    this.connection = connection;
    this.context = connection.context.name;
    this.namespace = namespace;
    this.signal = signal;
  }

  /** The same namespace, for calls that end with another signal, or with none. */
  until(signal: AbortSignal | undefined): Namespace {
    return new Namespace(this.connection, this.namespace, signal);
  }

  async get<Value extends AnyObject>(kind: Kind<Value>, name: string): Promise<Value | undefined> {
    return this.#ask(kind.schema, this.call("get", kind, { name })).catch(tolerate(404));
  }

  /** One whole snapshot, however many pages it takes. */
  async list<Value extends AnyObject>(kind: Kind<Value>, { allNamespaces, ...selectors }: Selection = {}) {
    const pageSchema = z.object({
      metadata: z.object({ resourceVersion: z.string(), continue: z.string().optional() }),
      items: z.array(kind.schema),
    });
    let items: Value[] = [];
    for (let next = "", restarts = 0; ; ) {
      const query = { ...selectors, limit: PAGE_SIZE, ...(next && { continue: next }) };
      try {
        const page = await this.#ask(pageSchema, this.call("list", kind, { query, allNamespaces }));
        items.push(...page.items);
        next = page.metadata.continue ?? "";
        if (!next) return { items, version: page.metadata.resourceVersion };
      } catch (error) {
        if (statusOf(error) !== 410 || restarts++ >= MAX_LISTING_RESTARTS) throw error;
        [items, next] = [[], ""];
      }
    }
  }

  /** What every namespace has, or only this one if the others may not be seen. */
  async search<Value extends AnyObject>(kind: Kind<Value>, selection: Selection): Promise<Value[]> {
    const everywhere = await this.list(kind, { ...selection, allNamespaces: true }).catch(tolerate(403));
    return (everywhere ?? (await this.list(kind, selection))).items;
  }

  /**
   * Names are never used twice, so an object that is already there is from an earlier try. A create is never
   * cut off, since it might land after the delete that follows.
   */
  async create<Value extends AnyObject>(kind: Kind<Value>, manifest: Manifest): Promise<Value> {
    this.signal?.throwIfAborted();
    const { name } = manifest.metadata;
    const body = { ...manifest, apiVersion: kind.version, kind: kind.kind };
    // Without this, a misspelt field of `pod_config` would be dropped.
    const call = this.call("create", kind, { body, query: { fieldValidation: "Strict" } });
    try {
      return await this.#ask(kind.schema, { ...call, name, signal: undefined });
    } catch (error) {
      // A quota that the earlier try filled is checked before the name is.
      const mayExist = statusOf(error) === 409 || statusOf(error) === 403;
      const existing = mayExist ? await this.get(kind, name).catch(tolerate(403)) : undefined;
      if (existing) return existing;
      throw error;
    }
  }

  /** Throws or answers as `create` would, and makes nothing. */
  async rehearse(kind: Kind, manifest: Manifest): Promise<unknown> {
    const body = { ...manifest, apiVersion: kind.version, kind: kind.kind };
    return this.connection.json(this.call("create", kind, { body, query: { dryRun: "All" } }));
  }

  async patch(kind: Kind, name: string, body: unknown): Promise<void> {
    await this.connection.json(this.call("patch", kind, { name, body }));
  }

  async delete(
    kind: Kind,
    name: string,
    options: { gracePeriodSeconds?: number; preconditions?: { uid: string } } = {},
  ): Promise<void> {
    const body = { apiVersion: "v1", kind: "DeleteOptions", propagationPolicy: "Background", ...options };
    await this.connection.json(this.call("delete", kind, { name, body })).catch(tolerate(404));
  }

  /** `resource` may name a subresource, as `pods/exec` does. */
  async allows(verb: string, group: string, resource: string, isClusterWide = false): Promise<boolean> {
    const [main, subresource] = resource.split("/");
    const namespace = isClusterWide ? undefined : this.namespace;
    const { status } = await this.#ask(reviewSchema, {
      context: this.context,
      namespace: null,
      signal: this.signal,
      verb: "create",
      resource: "selfsubjectaccessreviews",
      method: "POST",
      path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
      body: {
        apiVersion: "authorization.k8s.io/v1",
        kind: "SelfSubjectAccessReview",
        spec: { resourceAttributes: { namespace, verb, group, resource: main, subresource } },
      },
    });
    return status.allowed;
  }

  call(verb: string, kind: Kind, { name, query, body, allNamespaces }: Details): Call {
    const { version, resource, isClusterWide } = kind;
    const namespace = isClusterWide || allNamespaces ? null : this.namespace;
    const path = [
      version.includes("/") ? `/apis/${version}` : `/api/${version}`,
      namespace === null ? "" : `/namespaces/${encodeURIComponent(namespace)}`,
      `/${resource}`,
      name === undefined ? "" : `/${encodeURIComponent(name)}`,
      query ? `?${new URLSearchParams(query)}` : "",
    ].join("");
    const { context, signal } = this;
    return { context, namespace, verb, resource, name, method: METHODS[verb] ?? "GET", path, body, signal };
  }

  async #ask<Value>(schema: z.ZodType<Value>, call: Call): Promise<Value> {
    const parsed = schema.safeParse(await this.connection.json(call));
    if (parsed.success) return parsed.data;
    const message = `Kubernetes context ${this.context} gave ${call.resource} in a form that Aloft cannot read.`;
    throw failure("unrecognized", message, { detail: z.prettifyError(parsed.error), scope: WHOLE_CONTEXT });
  }
}
