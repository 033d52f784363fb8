// The provider's work, which the server loads on first use.

import type { Allocation, Operation, Provider, ProviderContext } from "../provider.ts";
import { Contexts } from "./contexts.ts";
import { PodAgents } from "./pod-agents.ts";
import { PodWatches } from "./pod-watches.ts";
import { Pods, whyFixed } from "./pods.ts";
import { endpointsOf, openPorts } from "./ports.ts";
import { settingsOf } from "./settings.ts";
import { Survey } from "./survey.ts";
import { ClaimsAndPaths } from "./volumes.ts";

type Work = Required<
  Omit<
    Provider,
    "capabilities" | "places" | "account" | "stop" | "agentPid" | "shareBuckets" | "hostNames" | "volumes"
  >
> & { volumes: ClaimsAndPaths };

export function createKubernetes(context: ProviderContext): Work {
  const contexts = new Contexts();
  const survey = new Survey(contexts);
  const watches = new PodWatches();
  const agents = new PodAgents(context, watches);
  const pods = new Pods(contexts, watches, agents);
  const placeOf = (allocation: Allocation, operation: Operation) => {
    const namespace = contexts.namespaceOf(allocation, operation);
    return { namespace, allocation, settings: settingsOf(operation.config, namespace.context) };
  };

  return {
    volumes: new ClaimsAndPaths(contexts),
    check: (...args) => survey.check(...args),
    offers: (...args) => survey.offers(...args),
    gpus: (...args) => survey.gpus(...args),
    discover: (...args) => survey.discover(...args),
    create: (...args) => pods.create(...args),
    // A launch that was cut short takes up its pods again.
    start: (...args) => pods.create(...args),
    list: (...args) => pods.list(...args),
    delete: (...args) => pods.delete(...args),
    grow: (allocation, from, operation) => pods.create(allocation, operation, from),
    shrink: (...args) => pods.shrink(...args),
    whyFixed: async (allocation, nodes, config) =>
      whyFixed(allocation, nodes, settingsOf(config, allocation.offer.region ?? "")),
    lastWords: (...args) => pods.lastWords(...args),
    whyLost: (...args) => pods.whyLost(...args),
    openPorts: (allocation, ports, operation) => openPorts(placeOf(allocation, operation), ports),
    endpoints: (allocation, ports, operation) => endpointsOf(placeOf(allocation, operation), ports),
    connect: (allocation, machine, operation) =>
      agents.connect(placeOf(allocation, operation).namespace, allocation, machine, operation),
  };
}
