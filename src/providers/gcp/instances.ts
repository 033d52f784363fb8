// An allocation's Compute Engine machines.
import * as z from "zod";
import { mapToEnd } from "../../base/async.ts";
import type { Allocation, Machine, Operation } from "../provider.ts";
import { allLabels, LABELS, resourceName } from "../vm/labels.ts";
import type { Api } from "./api/client.ts";
import { CLOUD_SCOPE } from "./api/credentials.ts";
import { hasCode, tolerate } from "./api/errors.ts";
import { awaitChangesTo, changeCompute, lastPart, operationsOn } from "./api/operations.ts";
import { ensureGrant, type PolicyHolder, policySchema } from "./api/policy.ts";
import type { RequestKey } from "./api/request-ids.ts";
import {
  addressesOf,
  assertAllRun,
  type Blueprint,
  type Fleet,
  isMemberOf,
  LABEL_RULES,
  nameIsTaken,
  numberOf,
  placeOf,
} from "./fleet.ts";
import { instanceSpec } from "./instance-spec.ts";
import { assignReservations } from "./reservations.ts";

const CHANGES_AT_ONCE = 32;

export const instanceSchema = z.object({
  name: z.string(),
  status: z.string(),
  zone: z.string().transform(lastPart),
  machineType: z.string().transform(lastPart),
  labels: z.record(z.string(), z.string()).default({}),
  labelFingerprint: z.string().optional(),
  lastStartTimestamp: z.string().default(""),
  scheduling: z.object({ provisioningModel: z.string().optional() }).optional(),
  serviceAccounts: z
    .array(z.object({ email: z.string(), scopes: z.array(z.string()).default([]) }))
    .default([]),
  networkInterfaces: z
    .array(
      z.object({
        networkIP: z.string().optional(),
        accessConfigs: z.array(z.object({ natIP: z.string().optional() })).default([]),
      }),
    )
    .default([]),
});
type Instance = z.infer<typeof instanceSchema>;

/** `TERMINATED` is Compute Engine's word for stopped, with the disk intact. */
const STATES: Record<string, Machine["state"]> = {
  RUNNING: "running",
  TERMINATED: "stopped",
  STOPPED: "stopped",
  SUSPENDED: "stopped",
};

export class Instances implements Fleet {
  readonly #api: Api;
  readonly #allocation: Allocation;
  readonly #operation: Operation;
  readonly #scope: string;
  readonly #paths: string;

  constructor(api: Api, allocation: Allocation, operation: Operation) {
    this.#api = api;
    this.#allocation = allocation;
    this.#operation = operation;
    this.#scope = `zones/${placeOf(allocation).zone}`;
    this.#paths = `instances/${resourceName(allocation)}-.*`;
  }

  async list(): Promise<Machine[]> {
    const instances = await this.#instances();
    const preempted = await this.#preempted(instances);
    return this.#describe(instances).map((machine) => {
      const cause = { class: "capacity", message: `GCP preempted machine ${machine.id}.` } as const;
      return preempted.includes(machine.id) ? { ...machine, cause } : machine;
    });
  }

  /** The machines before index `from` are there already, and are never made again. */
  async create(blueprint: Blueprint, keyFor: (name: string) => RequestKey, from = 0): Promise<Machine[]> {
    const { nodes, offer } = this.#allocation;
    await this.#awaitChanges();
    const existing = (await this.#instances()).map(({ name }) => numberOf(name));
    const missing = [...Array(nodes).keys()].filter((index) => index >= from && !existing.includes(index));
    const reservations = assignReservations(blueprint.reservations, offer, missing.length);
    const specs = missing.map((index, seat) =>
      instanceSpec(this.#allocation, this.#operation, blueprint, index, reservations[seat]),
    );
    await this.#each(specs, (spec) => this.#insert(spec, keyFor(spec.name)));
    const machines = assertAllRun(this.#describe(await this.#settled()), this.#allocation);
    const { machineGrant } = blueprint.identity;
    if (machineGrant)
      await this.#each(machines, ({ id }) => ensureGrant(this.#api, this.#policy(id), machineGrant));
    return machines;
  }

  async start(): Promise<Machine[]> {
    await this.#each(await this.#settled(), async (instance) => {
      await this.#updateLabels(instance.name);
      if (instance.status === "RUNNING") return;
      const verb = instance.status === "SUSPENDED" ? "resume" : "start";
      const change = { method: "POST", startsBill: true, isSpotCreate: this.#allocation.offer.spot } as const;
      await changeCompute(this.#api, this.#url(`${instance.name}/${verb}`), change);
    });
    return assertAllRun(this.#describe(await this.#settled()), this.#allocation);
  }

  async stop(): Promise<void> {
    await this.#awaitChanges();
    const running = (await this.#instances()).filter(({ status }) => STATES[status] !== "stopped");
    await this.#each(running, ({ name }) =>
      changeCompute(this.#api, this.#stopUrl(name), { method: "POST" }).catch(tolerate("missing")),
    );
  }

  async delete(from = 0): Promise<void> {
    const leaving = async () => (await this.#instances()).filter(({ name }) => numberOf(name) >= from);
    // Those that exist go at once, without waiting for one that is slow to be made.
    await this.#api.poll("the machines to be deleted", async () => {
      await this.#each(await leaving(), ({ name }) =>
        changeCompute(this.#api, this.#url(name), { method: "DELETE" }).catch(tolerate("missing", "busy")),
      );
      await this.#awaitChanges();
      return (await leaving()).length === 0 || undefined;
    });
  }

  /** The account and its scopes can be changed while a machine is stopped. Narrower scopes override any role. */
  async allActAs(account: string): Promise<boolean> {
    const actsAsIt = ({ serviceAccounts }: Instance) =>
      serviceAccounts.some(({ email, scopes }) => email === account && scopes.includes(CLOUD_SCOPE));
    const instances = await this.#instances();
    return instances.length > 0 && instances.every(actsAsIt);
  }

  selfService({ id }: Machine) {
    return { stopUrl: this.#stopUrl(id), deleteUrl: this.#url(id) };
  }

  #url(path = ""): string {
    return this.#api.compute(`${this.#scope}/instances/${path}`);
  }

  /** A machine that comes with Local SSD refuses to stop without this. */
  #stopUrl(name: string): string {
    return this.#url(`${name}/stop?discardLocalSsd=true`);
  }

  #policy(name: string): PolicyHolder {
    const version = { optionsRequestedPolicyVersion: "3" };
    return {
      read: () => this.#api.get(this.#url(`${name}/getIamPolicy`), policySchema, version),
      write: (policy) =>
        this.#api.send(this.#url(`${name}/setIamPolicy`), { method: "POST", body: { policy } }, policySchema),
    };
  }

  #each<T>(items: T[], work: (item: T) => Promise<unknown>): Promise<unknown> {
    return mapToEnd(items, CHANGES_AT_ONCE, work);
  }

  #awaitChanges(): Promise<void> {
    return awaitChangesTo(this.#api, this.#scope, this.#paths);
  }

  async #instances(): Promise<Instance[]> {
    const filter = `labels.${LABELS.allocation} = "${this.#allocation.id}"`;
    const found = await this.#api.items(this.#url(), instanceSchema, { filter });
    return found.filter((instance) => isMemberOf(this.#allocation, instance));
  }

  /** A machine does not say why it stopped, but the zone's operations do. */
  async #preempted(instances: Instance[]): Promise<string[]> {
    const halted = instances.filter(({ status }) => status === "TERMINATED" || status === "STOPPING");
    if (!this.#allocation.offer.spot || halted.length === 0) return [];
    const operations = await operationsOn(this.#api, this.#scope, this.#paths);
    const wasPreempted = ({ name, lastStartTimestamp }: Instance) =>
      operations.some(
        ({ operationType, targetLink, insertTime }) =>
          operationType === "compute.instances.preempted" &&
          lastPart(targetLink) === name &&
          Date.parse(insertTime) > Date.parse(lastStartTimestamp),
      );
    return halted.filter(wasPreempted).map(({ name }) => name);
  }

  #settled(): Promise<Instance[]> {
    return this.#api.poll("the machines to finish starting or stopping", async () => {
      const instances = await this.#instances();
      return instances.every(({ status }) => STATES[status]) ? instances : undefined;
    });
  }

  #describe(instances: Instance[]): Machine[] {
    const machines = instances.map(({ name, status, networkInterfaces: [card] }) => ({
      id: name,
      index: numberOf(name),
      state: STATES[status] ?? "changing",
      ...addressesOf(this.#operation, card?.networkIP, card?.accessConfigs[0]?.natIP),
    }));
    return machines.sort((a, b) => a.index - b.index);
  }

  async #insert(body: { name: string }, key: RequestKey): Promise<void> {
    const isSpotCreate = this.#allocation.offer.spot;
    try {
      await changeCompute(this.#api, this.#url(), {
        method: "POST",
        body,
        startsBill: true,
        isSpotCreate,
        ...key,
      });
    } catch (error) {
      // An operation can end in RESOURCE_NOT_FOUND while its machine lives.
      if (!hasCode(error, "exists", "missing")) throw error;
      const found = await this.#api.find(this.#url(body.name), instanceSchema);
      if (!found) throw error;
      if (!isMemberOf(this.#allocation, found)) throw nameIsTaken(`machine ${body.name}`);
    }
  }

  /** The config's labels may have changed since the launch. Those that others have added are kept. */
  async #updateLabels(name: string): Promise<void> {
    const wanted = allLabels(this.#allocation, this.#operation.config, "gcp", LABEL_RULES);
    await this.#api.poll("the labels to take a change", async () => {
      const { labels, labelFingerprint } = await this.#api.get(this.#url(name), instanceSchema);
      if (Object.entries(wanted).every(([key, value]) => labels[key] === value)) return true;
      const body = { labels: { ...labels, ...wanted }, labelFingerprint };
      await changeCompute(this.#api, this.#url(`${name}/setLabels`), { method: "POST", body });
      return true;
    });
  }
}
