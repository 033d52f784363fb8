// What each real provider asks of its infrastructure for a launch, taken down in this process. Two launches that
// give the same record differ in nothing that a user could notice.
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished, vi } from "vitest";
import { Catalog } from "../../src/catalog/catalog.ts";
import { noEffectOnPlace } from "../../src/clusters/no-effect.ts";
import { mustStop, survey } from "../../src/clusters/survey.ts";
import { mergeSettings } from "../../src/config/merge.ts";
import { AloftError, failure, summarize } from "../../src/protocol/failure.ts";
import { hostsOf } from "../../src/protocol/offer.ts";
import { Providers, REGISTRATIONS } from "../../src/providers/registry.ts";
import { containerOrder, registryLoginOf } from "../../src/providers/runtime/containers.ts";
import { nodeSpecOf } from "../../src/providers/shared-host.ts";
import { azureAccount } from "./azure/account.ts";
import { addLab } from "./azure/supplied.ts";
import { gcpAccount } from "./gcp/account.ts";
import { SMALL_CATALOG } from "./prices.ts";
import { scratch, writeFiles } from "./scratch.ts";

const AGENT = { content: Buffer.alloc(0), build: { version: "0.0.0", id: "none", builtAt: 0 } };
const ENOUGH = "The request for the machines has been seen.";
const GPUS = [0, 1].map((index) => ({ index, name: "L4", memoryGb: 24 }));
const HARDWARE = { cpus: 64, memoryGb: 256, gpus: GPUS };

async function serve(handler) {
  const server = createServer(handler);
  server.keepAliveTimeout = 300_000;
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Takes down the changes that a stand-in is asked for, and the searches for reservations. How often it is polled differs from run to run. */
const tapped = (note) => (handler) =>
  serve((request, response) => {
    const chunks = [];
    const { push } = request;
    request.push = (chunk) => {
      if (chunk) chunks.push(chunk);
      else if (request.method !== "GET" || /reservation/i.test(request.url))
        note([request.url, Buffer.concat(chunks).toString()]);
      return push.call(request, chunk);
    };
    return handler(request, response);
  });

function stubVariables(variables) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
}

const describeNode = async (allocation) => nodeSpecOf(allocation, allocation.nodes - 1, HARDWARE);

/** Each gives the settings that lead to its infrastructure. A `create` of its own takes the place of the provider's. */
const SET_UPS = {
  local: async () => ({
    config: { local: { cpus: 64, memory: 256, accelerators: { L4: 2 } } },
    create: describeNode,
  }),

  async ssh(_note, home) {
    const { Hosts } = await import("../../src/providers/ssh/hosts.ts");
    writeFiles(home, { "ssh_node_pools.yaml": "{first: {hosts: [a, b]}, here: {hosts: [c, d]}}" });
    const platform = { uname: "Linux x86_64", build: "linux-x64", glibc: "2.36", hasTar: true };
    const facts = { hardware: HARDWARE, claimed: [], platform, internalIp: "10.0.0.1", nodes: [] };
    vi.spyOn(Hosts.prototype, "survey").mockImplementation(async (hosts) => ({
      seen: hosts.map((host) => ({ host, identity: host.address, ...facts })),
      failures: [],
    }));
    return { create: describeNode };
  },

  async slurm(note) {
    const commands = await import("../../src/providers/slurm/commands.ts");
    const { Logins } = await import("../../src/providers/slurm/logins.ts");
    const userHome = scratch({ ".slurm/config": "Host here\nHost there\n" });
    stubVariables({ HOME: userHome });
    vi.spyOn(Logins.prototype, "resolve").mockImplementation(async (cluster) => ({ cluster, user: "ann" }));
    vi.spyOn(Logins.prototype, "site").mockImplementation(({ cluster }) => ({ name: cluster }));
    const nodes = ["here*", "here", "other", "other"].map(
      (partition, index) =>
        `n${index}|${partition}|up|infinite|n/a|idle|0/64/0/64|256000|0|gpu:l4:2|gpu:l4:0|`,
    );
    vi.spyOn(commands, "ask").mockImplementation(async (site, script) => {
      note([site.name, script]);
      if (script.includes("| sbatch")) throw failure("cancelled", ENOUGH);
      return { all: (name) => (name === "node" ? nodes : []), one: (name) => `/${name}` };
    });
    return {};
  },

  async kubernetes(note, home) {
    const metadata = { name: "n", uid: "u", resourceVersion: "1" };
    const node = {
      metadata: { ...metadata, labels: { "skypilot.co/accelerator": "l4" } },
      spec: {},
      status: {
        allocatable: { cpu: "64", memory: "256Gi", "nvidia.com/gpu": "2" },
        conditions: [{ type: "Ready", status: "True" }],
        addresses: [{ address: "10.0.0.7" }],
      },
    };
    const server = await serve(async (request, response) => {
      const { pathname, searchParams } = new URL(request.url, "http://here");
      const answer = (status, body) => response.writeHead(status).end(JSON.stringify(body));
      if (searchParams.has("watch")) return response.flushHeaders();
      if (request.method === "GET") {
        if (!/\/(nodes|pods)$/.test(pathname)) return answer(404, { kind: "Status", reason: "NotFound" });
        return answer(200, { metadata, items: pathname.endsWith("/nodes") ? [node] : [] });
      }
      const body = await text(request);
      note([pathname, body]);
      if (pathname.endsWith("/pods")) return answer(400, { kind: "Status", message: ENOUGH });
      return answer(201, { ...JSON.parse(body), metadata });
    });
    const kubeconfig = {
      clusters: [{ name: "c", cluster: { server } }],
      users: [{ name: "u", user: { token: "t" } }],
      contexts: ["here", "there"].map((name) => ({ name, context: { cluster: "c", user: "u" } })),
    };
    writeFiles(home, { kubeconfig: JSON.stringify(kubeconfig) });
    stubVariables({ KUBECONFIG: join(home, "kubeconfig") });
    return { config: { kubernetes: { allowed_contexts: ["here", "there"] } }, opensPortsInCreate: true };
  },

  async aws(note) {
    const { EC2Client } = await import("@aws-sdk/client-ec2");
    stubVariables({ AWS_ACCESS_KEY_ID: "a", AWS_SECRET_ACCESS_KEY: "b", AWS_REGION: "us-east-1" });
    const zones = { "use1-az1": "us-east-1b", "use1-az2": "us-east-1a", "euw1-az1": "eu-west-1a" };
    const listed = Object.entries(zones).map(([ZoneId, ZoneName]) => ({ ZoneId, ZoneName }));
    const reservation = { InstanceType: "m6i.2xlarge", AvailabilityZone: "us-east-1a" };
    const answers = {
      GetCallerIdentity: { Account: "1", Arn: "arn:aws:iam::1:user/ann" },
      DescribeRegions: { Regions: [{ RegionName: "us-east-1" }, { RegionName: "eu-west-1" }] },
      DescribeAvailabilityZones: { AvailabilityZones: listed },
      DescribeVpcs: { Vpcs: [{ VpcId: "vpc" }] },
      DescribeSubnets: {
        Subnets: listed.map(({ ZoneName: id }) => ({ SubnetId: id, AvailabilityZone: id })),
      },
      DescribeRouteTables: {
        RouteTables: [{ Associations: [{ Main: true }], Routes: [{ GatewayId: "igw-1" }] }],
      },
      DescribeInstanceTypes: { InstanceTypes: [{ NetworkInfo: { EfaSupported: true } }] },
      DescribeImages: { Images: [{ RootDeviceName: "/dev/sda" }] },
      DescribeCapacityReservations: {
        CapacityReservations: [
          {
            ...reservation,
            CapacityReservationId: "other",
            InstanceMatchCriteria: "open",
            AvailableInstanceCount: 9,
          },
        ],
      },
      GetParameter: { Parameter: { Value: "ami-1" } },
      GetInstanceProfile: { InstanceProfile: { Roles: [{}] } },
      CreateSecurityGroup: { GroupId: "sg-1" },
    };
    const state = { hasHead: false };
    const head = { Reservations: [{ Instances: [{ InstanceId: "i-1" }] }] };
    // Every service's client inherits this.
    vi.spyOn(Object.getPrototypeOf(EC2Client.prototype), "send").mockImplementation(async (command) => {
      const action = command.constructor.name.replace(/^_|Command\d*$/g, "");
      if (action === "DescribeInstances") return state.hasHead ? head : {};
      const { UserData, ...input } = command.input;
      if (!/^(Describe(Regions|Avail)|GetCaller|GetServiceQuota)/.test(action))
        note([action, input, UserData && atob(UserData)]);
      if (action !== "RunInstances") return answers[action] ?? {};
      state.hasHead = true;
      throw new Error(ENOUGH);
    });
    const reset = () => Object.assign(state, { hasHead: false });
    return { config: { catalog: { dir: scratch(SMALL_CATALOG) } }, reset };
  },

  async gcp(note) {
    const { env, cloud } = await gcpAccount({ serve: tapped(note) });
    cloud.tpu.isEnabled = true;
    stubVariables(env);
    return { config: { catalog: { dir: env.ALOFT_CATALOG_DIR } }, isDeleted: true };
  },

  async azure(note) {
    const { Arm } = await import("../../src/providers/azure/arm.ts");
    const { env, azure } = await azureAccount({ serve: tapped(note) });
    addLab(azure);
    vi.spyOn(Arm.prototype, "pause").mockResolvedValue();
    stubVariables(env);
    return { config: { catalog: { dir: env.ALOFT_CATALOG_DIR } }, isDeleted: true };
  },
};

/** Keys, tokens and IDs are new for each launch. */
function withoutChance(record, { nameOnCloud }) {
  return JSON.stringify(record)
    .replaceAll(nameOnCloud, "NAME")
    .replace(/[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g, "UUID")
    .replace(/(BEGIN OPENSSH).*?(END OPENSSH)/g, "KEY")
    .replace(/[A-Za-z\d+/]{60,}=*|[\da-f]{10,}/g, "RANDOM");
}

/** Gives a function that launches a task on `cloud`. It gives the `refusal`, or else `warnings` and `requests`. */
export async function requestsOn(cloud) {
  onTestFinished(() => {
    vi.unstubAllEnvs();
    vi.restoreAllMocks();
  });
  let requests = [];
  let launches = 100_000_000_000;
  const home = scratch();
  const place = await SET_UPS[cloud]((request) => requests.push(request), home);
  const registrations = REGISTRATIONS.filter(({ name }) => name === cloud);
  const providers = new Providers(registrations, { home, catalog: new Catalog(home), agent: AGENT });
  const provider = await providers.get(cloud);

  async function attempt(work) {
    try {
      requests.push((await work()) ?? []);
    } catch (error) {
      if (!(error instanceof AloftError)) throw error;
      if (!summarize(error.failure).includes(ENOUGH)) return summarize(error.failure);
    }
    return undefined;
  }

  async function launch(task, settings = {}) {
    const config = mergeSettings(place.config ?? {}, settings);
    requests = [];
    place.reset?.();
    const { options, rejections, notes } = await survey(
      providers,
      { ...task, mustStop: mustStop(task) },
      config,
    );
    const [option] = options;
    if (!option) return { refusal: rejections.map(summarize).join("\n") };
    const { offer, resources } = option;
    const id = `00000000-0000-4000-8000-${++launches}`;
    const allocation = {
      ...{ id, installation: "installation", clusterName: "c", nameOnCloud: `named${launches}`, notes: null },
      ...{
        nodes: task.numNodes * hostsOf(offer),
        offer,
        resources,
        labels: resources.labels,
        volumes: task.volumes,
      },
    };
    const record = async (notes) => void Object.assign(allocation, { notes });
    const operation = { config, signal: new AbortController().signal, record, progress() {} };
    const create = place.create ?? (async (...args) => void (await provider.create(...args)));
    let refusal = await attempt(() => create(allocation, operation));
    if (resources.ports.length > 0 && !place.opensPortsInCreate)
      refusal ??= await attempt(async () => provider.openPorts?.(allocation, resources.ports, operation));
    if (provider.capabilities.containers === "docker")
      requests.push(containerOrder(allocation, config, registryLoginOf(task)) ?? []);
    const taken = [options.map((one) => one.offer), ...requests];
    if (place.isDeleted) await provider.delete(allocation, operation);
    return {
      refusal,
      warnings: [...notes, ...(await noEffectOnPlace(providers, option, { task, config }))],
      requests: [...new Set(taken.map((one) => withoutChance(one, allocation)))].sort().join("\n"),
    };
  }

  return launch;
}
