// The one place that names the providers. Each is loaded when it is first used.

import type { Catalog } from "../catalog/catalog.ts";
import { failure } from "../protocol/failure.ts";
import type { Offer } from "../protocol/offer.ts";
import * as awsLogin from "./aws/environment.ts";
import { AWS_PRICING } from "./aws/pricing.ts";
import { AZURE_PRICING } from "./azure/pricing.ts";
import { findSubscription } from "./azure/subscription.ts";
import { findLogin } from "./gcp/login.ts";
import { GCP_PRICING } from "./gcp/pricing.ts";
import type { PricingRules } from "./pricing/rules.ts";
import type { Allocation, Provider, ProviderContext } from "./provider.ts";
import { isSubmittedHere } from "./slurm/submitted-here.ts";
import { SMALL_CLOUDS } from "./small-clouds.ts";
import type { StoreLogins } from "./store-logins.ts";

export interface Registration {
  name: string;
  displayName: string;
  /** Chosen only when named, or when nothing else is enabled. */
  isLastResort?: boolean;
  /** A zone's name does not tell its region, as two Slurm clusters may each have a partition `gpu`. */
  hasAmbiguousZones?: boolean;
  /** Whether its nodes run under the server's own account, with its files. */
  isOnThisMachine?(allocation: Allocation): boolean;
  load(context: ProviderContext): Promise<Provider>;
}

export const REGISTRATIONS: Registration[] = [
  {
    name: "kubernetes",
    displayName: "Kubernetes",
    load: async (context) => (await import("./kubernetes/provider.ts")).createKubernetesProvider(context),
  },
  {
    name: "ssh",
    displayName: "SSH",
    load: async (context) => (await import("./ssh/provider.ts")).createSshProvider(context),
  },
  {
    name: "slurm",
    displayName: "Slurm",
    hasAmbiguousZones: true,
    isOnThisMachine: isSubmittedHere,
    load: async (context) => (await import("./slurm/provider.ts")).createSlurmProvider(context),
  },
  {
    name: "aws",
    displayName: "AWS",
    load: async (context) => (await import("./aws/provider.ts")).createAwsProvider(context),
  },
  {
    name: "gcp",
    displayName: "GCP",
    load: async (context) => (await import("./gcp/provider.ts")).createGcpProvider(context),
  },
  {
    name: "azure",
    displayName: "Azure",
    load: async (context) => (await import("./azure/provider.ts")).createAzureProvider(context),
  },
  {
    name: "local",
    displayName: "Local",
    isLastResort: true,
    isOnThisMachine: () => true,
    load: async (context) => (await import("./local/provider.ts")).createLocalProvider(context),
  },
];

export const STORE_LOGINS: StoreLogins = {
  aws: awsLogin,
  gcp: {
    hasLogin: (config) => findLogin(process.env, config) !== undefined,
    load: async (config) => (await import("./gcp/login-bundle.ts")).storeLogin(config),
  },
  azure: {
    subscription: () => findSubscription()?.id,
    load: async (signal) => (await import("./azure/login-bundle.ts")).storeLogin(signal),
  },
};

/** The clouds in the catalog. One that has no registration above can be priced, but not launched on. */
const PRICED_CLOUDS = [AWS_PRICING, GCP_PRICING, AZURE_PRICING, ...SMALL_CLOUDS];

export class Providers {
  readonly priced: readonly PricingRules[] = PRICED_CLOUDS;
  readonly registrations: readonly Registration[];
  readonly #context: ProviderContext;
  readonly #loaded = new Map<string, Promise<Provider>>();

  constructor(registrations: Registration[], context: ProviderContext) {
    this.registrations = registrations;
    this.#context = context;
  }

  find(name: string): Registration | undefined {
    return this.registrations.find((registration) => registration.name === name);
  }

  get catalog(): Catalog {
    return this.#context.catalog;
  }

  pricing(name: string): PricingRules | undefined {
    return this.priced.find((rules) => rules.cloud === name);
  }

  displayName(name: string): string {
    return (this.find(name) ?? this.pricing(name))?.displayName ?? name;
  }

  async canStop(offer: Offer): Promise<boolean> {
    return offer.canStop !== false && (await this.get(offer.cloud)).capabilities.stop;
  }

  async get(name: string): Promise<Provider> {
    const registration = this.find(name);
    if (!registration) {
      const known = this.registrations.map((other) => other.name).join(", ");
      const prices = this.pricing(name) ? ` \`aloft plan --clouds ${name}\` shows its prices.` : "";
      throw failure("unsupported", `Aloft cannot launch on ${name} yet.`, {
        next: `Choose another with \`--infra\`: ${known}.${prices}`,
      });
    }
    const provider = this.#loaded.get(name) ?? registration.load(this.#context);
    this.#loaded.set(name, provider);
    return provider;
  }
}
