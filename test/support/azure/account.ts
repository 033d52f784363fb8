// A user's access to the stand-in: an Azure CLI that is logged in, and a made-up catalog.
import { once } from "node:events";
import { chmodSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { Catalog } from "../../../src/catalog/catalog.ts";
import { createAzureProvider } from "../../../src/providers/azure/provider.ts";
import { driver } from "../conformance.ts";
import { scratch, writeFiles } from "../scratch.ts";
import { nameOf } from "./resources.ts";
import { AzureStandIn, SUBSCRIPTION } from "./stand-in.ts";

const PRICES = `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,Generation
Standard_D8s_v5,,,8,32,,0.4,0.1,eastus,"V1,V2"
Standard_D8s_v5,,,8,32,,0.5,0.2,westus2,"V1,V2"
Standard_D8_v3,,,8,32,,0.4,0.1,eastus,V1
Standard_D8ps_v5,,,8,32,,0.3,0.1,eastus,V2
Standard_NV16as_v4,MI25,1,16,56,MI25,1,0.2,eastus,"V1,V2"
Standard_NV36ads_A10_v5,A10,1,36,440,A10,3,0.6,eastus,"V1,V2"
Standard_NV12s_v3,M60,1,12,112,M60,1,0.2,eastus,"V1,V2"
Standard_NC6s_v3,V100,1,6,112,V100,3,0.6,eastus,"V1,V2"
Standard_NCC40ads_H100_v5,H100,1,40,320,H100,7,2,eastus,V2
Standard_ND96isr_H100_v5,H100,8,96,1900,H100,100,20,eastus,V2
`;
const IMAGES =
  "Tag,Region,OS,OSVersion,ImageId\nskypilot:example,,Ubuntu,22.04,/CommunityGalleries/example/Images/gpu\n";

/** Only a machine that is deallocated has stopped costing money. */
const STATES = { deallocated: "stopped", stopped: "powered off" };

const CLI = `#!/bin/sh
token=$(cat "$AZURE_CONFIG_DIR/token")
case $token in
  "") echo "Please run 'az login' to setup account." >&2; exit 1 ;;
  AADSTS*) echo "$token" >&2; exit 1 ;;
esac
echo "{\\"accessToken\\": \\"$token\\", \\"expires_on\\": $(($(date +%s) + 3600))}"
`;

async function serveOnLoopback(handler) {
  const server = createServer(handler);
  // On a busy machine, the default of 5 s can close a connection just as it is used again.
  server.keepAliveTimeout = 300_000;
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** As test/support/cloud-suite.ts describes. In a bed, give it the `hosts` and `serve` of test/beds/instances.ts. */
export async function azureAccount({ serve = serveOnLoopback, ...options } = {}) {
  const azure = new AzureStandIn(options);
  onTestFinished(() => expect(azure.violations).toEqual([]));
  const folder = scratch({
    "bin/az": CLI,
    "catalog/azure/vms.csv": PRICES,
    "catalog/azure/images.csv": IMAGES,
  });
  chmodSync(join(folder, "bin", "az"), 0o755);

  function logIn({ token = "first-token", ...changes } = {}) {
    const subscription = {
      id: SUBSCRIPTION,
      isDefault: true,
      environmentName: "AzureCloud",
      user: { name: "ada" },
    };
    const profile = JSON.stringify({ subscriptions: [{ ...subscription, ...changes }] });
    writeFiles(folder, { token, "azureProfile.json": `\uFEFF${profile}` });
  }
  logIn();

  return {
    azure,
    folder,
    logIn,
    env: {
      PATH: `${join(folder, "bin")}:${process.env.PATH}`,
      AZURE_CONFIG_DIR: folder,
      AZURE_SUBSCRIPTION_ID: "",
      // The whole chain would look for a metadata service.
      AZURE_TOKEN_CREDENTIALS: "AzureCliCredential",
      AZURE_RESOURCE_MANAGER_ENDPOINT: await serve(azure.handle),
      ALOFT_CATALOG_DIR: join(folder, "catalog"),
    },
    instances: () =>
      azure.machines.all().map(({ id, power, host }) => ({ id, host, state: STATES[power] ?? power })),
    leftovers: () => azure.resources.all().map(({ id }) => id),
    warn: (instance) => azure.machines.warn(azure.machines.of(instance)),
    preempt({ id }) {
      // After a notice, Aloft may have deleted it first.
      const machine = azure.resources.get(id);
      if (machine) azure.machines.remove(machine, { isAbrupt: true });
    },
  };
}

/** The provider, in this process, with that account. `settings` is the config's `azure` section. */
export function azureDriver(account, { settings = {}, agent = NO_AGENT } = {}) {
  for (const [name, value] of Object.entries(account.env)) vi.stubEnv(name, value);
  onTestFinished(() => vi.unstubAllEnvs());
  const home = scratch();
  const provider = createAzureProvider({ home, catalog: new Catalog(home), agent });
  const config = {
    azure: settings,
    catalog: { dir: account.env.ALOFT_CATALOG_DIR },
    provision: { ssh_timeout: 3 },
  };
  const driven = driver(provider, config);

  /** Its faults are lifted before it is deleted. */
  async function plan({ nodes = 1, ...request } = {}) {
    const cluster = await driven.plan({ nodes, ...request });
    onTestFinished(() => account.azure.heal());
    return cluster;
  }

  async function launch(request) {
    const cluster = await plan(request);
    return { ...cluster, machines: await cluster.create() };
  }

  const all = (type) =>
    account.azure.resources.all(type).sort((a, b) => nameOf(a.id).localeCompare(nameOf(b.id)));
  return { ...account, ...driven, plan, launch, all };
}

/** For tests that connect to no machine. */
const NO_AGENT = { content: Buffer.alloc(0), build: { version: "0.0.0", id: "none", builtAt: 0 } };

export async function onAzure(settings = {}, options = {}) {
  return azureDriver(await azureAccount(options), { settings });
}
