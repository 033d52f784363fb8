// An allocation's TPU VMs. Each host of a slice is one of the cluster's nodes.
import { allToEnd } from "../../base/async.ts";
import { AloftError, type Failure, failure, isFailure } from "../../protocol/failure.ts";
import { hostsOf } from "../../protocol/offer.ts";
import { SHAPE_IN_ZONE } from "../../protocol/scopes.ts";
import type { Allocation, Machine, Operation } from "../provider.ts";
import { resourceName } from "../vm/labels.ts";
import type { Api } from "./api/client.ts";
import { CLOUD_SCOPE } from "./api/credentials.ts";
import { classify, hasCode, tolerate } from "./api/errors.ts";
import { changeTpu, lastPart } from "./api/operations.ts";
import type { RequestKey } from "./api/request-ids.ts";
import {
  addressesOf,
  assertAllRun,
  type Blueprint,
  type Fleet,
  hasExternalIps,
  isMemberOf,
  nameIsTaken,
  networkTags,
  numberOf,
  placeOf,
} from "./fleet.ts";
import { assignReservations } from "./reservations.ts";
import { listTpus, type QueuedResource, type Slice, tpuParent, tpuUrl } from "./tpu-listing.ts";
import { defaultRuntime, hostsPerSlice, tpuTypeOf } from "./tpu-shapes.ts";

/** Google drops the request after this, so one that Aloft has lost cannot become a bill days later. */
const QUEUE_SECONDS = 3600;
const PROVISIONING_SECONDS = 1800;

const STATES: Record<string, Machine["state"]> = {
  READY: "running",
  STOPPED: "stopped",
  PREEMPTED: "broken",
  TERMINATED: "broken",
  HIDDEN: "broken",
};

export class Tpus implements Fleet {
  readonly #api: Api;
  readonly #allocation: Allocation;
  readonly #operation: Operation;
  readonly #zone: string;
  readonly #hosts: number;
  readonly #isQueued: boolean;

  constructor(api: Api, allocation: Allocation, operation: Operation) {
    this.#api = api;
    this.#allocation = allocation;
    this.#operation = operation;
    this.#zone = placeOf(allocation).zone;
    this.#hosts = hostsOf(allocation.offer);
    this.#isQueued = allocation.resources?.acceleratorArgs?.queuedResource ?? false;
  }

  async list(): Promise<Machine[]> {
    return this.#describe(await this.#slices());
  }

  async create(blueprint: Blueprint, keyFor: (name: string) => RequestKey): Promise<Machine[]> {
    const count = this.#allocation.nodes / this.#hosts;
    const names = Array.from({ length: count }, (_, index) => resourceName(this.#allocation, index));
    const existing = await this.#requested();
    const missing = names.filter((name) => !existing.includes(name));
    await allToEnd(missing.map((name) => this.#request(name, blueprint, keyFor(name))));
    if (this.#isQueued) await this.#awaitTurn(count);

    const slices = await this.#settled();
    const odd = slices.find(
      (slice) => slice.state === "READY" && slice.networkEndpoints.length !== this.#hosts,
    );
    if (odd) {
      const message = `GCP made a ${odd.acceleratorType} of ${odd.networkEndpoints.length} hosts, where Aloft expected ${this.#hosts}.`;
      throw failure("unsupported", message, { next: "Please report it." });
    }
    return assertAllRun(this.#describe(slices), this.#allocation);
  }

  async start(): Promise<Machine[]> {
    await this.#change("STOPPED", "start");
    return assertAllRun(this.#describe(await this.#settled()), this.#allocation);
  }

  async stop(): Promise<void> {
    if (this.#allocation.offer.canStop === false) {
      throw failure("unsupported", "A TPU cannot be stopped if it is spot, queued, or has several hosts.", {
        next: `Remove it with \`aloft down ${this.#allocation.clusterName}\`.`,
      });
    }
    await this.#change("READY", "stop");
  }

  /** A preempted TPU and a failed request hold their names and their quota until they are deleted too. */
  async delete(): Promise<void> {
    const remove = (name: string, query?: Record<string, string>) =>
      changeTpu(this.#api, this.#api.url("tpu", `v2/${name}`), { method: "DELETE", query }).catch(
        tolerate("missing", "busy"),
      );
    await this.#api.poll("the TPUs to be deleted", async () => {
      // A request goes first, or it could make a node after the nodes had been listed.
      const queued = await this.#queued();
      const deletable = queued.filter(
        ({ state }) => !["CREATING", "PROVISIONING", "DELETING"].includes(state),
      );
      await allToEnd(deletable.map(({ name }) => remove(name, { force: "true" })));
      if (queued.length > 0) return undefined;
      const slices = await this.#slices();
      await allToEnd(slices.filter(({ state }) => state !== "DELETING").map(({ name }) => remove(name)));
      return slices.length === 0 || undefined;
    });
  }

  selfService({ index }: Machine) {
    if (index % this.#hosts !== 0) return null;
    const name = resourceName(this.#allocation, index / this.#hosts);
    const deletion = this.#isQueued ? `queuedResources/${name}?force=true` : `nodes/${name}`;
    return { stopUrl: this.#url(`nodes/${name}:stop`), deleteUrl: this.#url(deletion) };
  }

  #url(path: string): string {
    return tpuUrl(this.#api, this.#zone, path);
  }

  async #slices(): Promise<Slice[]> {
    const { slices } = await listTpus(this.#api, this.#zone, "nodes");
    return slices.filter((slice) => isMemberOf(this.#allocation, slice));
  }

  async #queued(): Promise<QueuedResource[]> {
    const { queued } = await listTpus(this.#api, this.#zone, "queuedResources");
    return queued.filter((request) => isMemberOf(this.#allocation, request));
  }

  async #requested(): Promise<string[]> {
    const found = this.#isQueued ? await this.#queued() : await this.#slices();
    return found.map(({ name }) => lastPart(name));
  }

  #settled(): Promise<Slice[]> {
    return this.#api.poll("the TPUs to finish starting or stopping", async () => {
      const slices = await this.#slices();
      return slices.every(({ state }) => STATES[state]) ? slices : undefined;
    });
  }

  async #change(from: string, verb: "start" | "stop"): Promise<void> {
    const slices = (await this.#settled()).filter(({ state }) => state === from);
    const change = ({ name }: Slice) =>
      changeTpu(this.#api, this.#url(`nodes/${lastPart(name)}:${verb}`), {
        method: "POST",
        body: {},
        startsBill: verb === "start",
      });
    await allToEnd(slices.map(change));
  }

  #describe(slices: Slice[]): Machine[] {
    const machines = slices.flatMap((slice) => {
      const name = lastPart(slice.name);
      const hosts = hostsPerSlice(slice.acceleratorType);
      const state = STATES[slice.state] ?? "changing";
      return Array.from({ length: hosts }, (_, host): Machine => {
        const endpoint = slice.networkEndpoints[host];
        return {
          id: `${name}-w${host}`,
          index: numberOf(name) * hosts + host,
          state,
          ...addressesOf(this.#operation, endpoint?.ipAddress, endpoint?.accessConfig?.externalIp),
          ...(state === "broken" && { cause: whyBroken(slice) }),
        };
      });
    });
    return machines.sort((a, b) => a.index - b.index);
  }

  async #request(name: string, blueprint: Blueprint, key: RequestKey): Promise<void> {
    const { offer } = this.#allocation;
    const [reservation] = assignReservations(blueprint.reservations, offer, 1);
    const node = this.#nodeSpec(name, blueprint);
    try {
      if (!this.#isQueued) {
        const body = { ...node, schedulingConfig: { spot: offer.spot, reserved: reservation !== undefined } };
        return await changeTpu(this.#api, this.#url("nodes"), {
          method: "POST",
          query: { nodeId: name },
          body,
          startsBill: true,
        });
      }
      const body = {
        tpu: { nodeSpec: [{ parent: tpuParent(this.#api, this.#zone), nodeId: name, node }] },
        queueingPolicy: { validUntilDuration: `${QUEUE_SECONDS}s` },
        ...(offer.spot && { spot: {} }),
        ...(reservation && {
          guaranteed: {},
          reservationName: `projects/${reservation.project}/locations/${this.#zone}/reservations/${reservation.name}`,
        }),
      };
      const query = { ...key.query, queuedResourceId: name };
      await changeTpu(this.#api, this.#url("queuedResources"), {
        ...key,
        method: "POST",
        query,
        body,
        startsBill: true,
      });
    } catch (error) {
      if (!hasCode(error, "exists")) throw error;
      if (!(await this.#requested()).includes(name)) throw nameIsTaken(`TPU ${name}`);
    }
  }

  #nodeSpec(name: string, { network, identity, labels, bootScript }: Blueprint) {
    const { offer, resources } = this.#allocation;
    return {
      acceleratorType: tpuTypeOf(offer),
      runtimeVersion: resources?.acceleratorArgs?.runtimeVersion ?? defaultRuntime(offer),
      networkConfig: {
        network: network.path,
        subnetwork: network.subnetPath,
        enableExternalIps: hasExternalIps(this.#operation),
      },
      serviceAccount: { email: identity.email, scope: [CLOUD_SCOPE] },
      labels,
      tags: networkTags(this.#allocation, numberOf(name) === 0),
      metadata: { "startup-script": bootScript },
    };
  }

  async #awaitTurn(count: number): Promise<void> {
    const look = async () => {
      const queued = await this.#queued();
      const ended = queued.find(({ state }) => ["FAILED", "SUSPENDING", "SUSPENDED"].includes(state));
      if (ended || queued.length < count) return { failure: whyNotGranted(ended) };
      if (queued.every(({ state }) => state === "ACTIVE")) return {};
      await this.#operation.waiting?.(`Waiting in GCP's queue for TPUs in ${this.#zone}`);
      return undefined;
    };
    const outcome = await this.#api.poll(
      "the queued TPUs",
      look,
      (QUEUE_SECONDS + PROVISIONING_SECONDS) * 1000,
    );
    if (outcome.failure) throw outcome.failure;
  }
}

function whyBroken({ name, state, healthDescription }: Slice): Failure {
  return {
    class: "capacity",
    message: `GCP ${state === "PREEMPTED" ? "preempted" : "ended"} the TPU ${lastPart(name)}.`,
    detail: healthDescription,
    next: "It cannot be started again, and holds its quota until it is removed.",
  };
}

/** A request that has ended stays so, and trying again in place could not help. */
function whyNotGranted(ended: QueuedResource | undefined): AloftError {
  const cause = ended?.error && classify(ended.error, { isChange: true });
  if (isFailure(cause, "capacity", "quota", "permission", "invalid_request")) return cause;
  const message = "The request left GCP's queue without a TPU.";
  return new AloftError({ class: "capacity", message, detail: ended?.error?.message, scope: SHAPE_IN_ZONE });
}
