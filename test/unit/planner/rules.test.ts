import { expect, test } from "vitest";
import { planTasks } from "../../../src/clusters/plan-tasks.ts";
import { egressRates, survey } from "../../../src/clusters/survey.ts";
import { AWS_PRICING } from "../../../src/providers/aws/pricing.ts";
import { searchOffers } from "../../../src/providers/pricing/search.ts";
import { Providers } from "../../../src/providers/registry.ts";
import { HEADER, priceList, SMALL_CATALOG } from "../../support/prices.ts";
import { scratch } from "../../support/scratch.ts";
import { loadFile, plannerFor } from "./support.ts";

const small = (clouds = ["aws", "gcp"]) => plannerFor(scratch(SMALL_CATALOG), clouds);

/** Plans `resources` on one cloud with these rows. */
function on(cloud, csv) {
  const { plan } = plannerFor(scratch({ [`${cloud}/vms.csv`]: csv }), [cloud]);
  return (resources) => plan({ resources });
}

test.each([
  [{ infra: "aws/us-east1" }, "The catalog lists no region us-east1 on AWS. Nearest: us-east-1."],
  [
    { infra: "aws/us-east-1/us-east-1z" },
    "The catalog lists no zone us-east-1z on AWS in us-east-1. Nearest: us-east-1b, us-east-1a.",
  ],
  [{ instance_type: "g6.xlarg" }, "no instance type g6.xlarg on AWS. Nearest: g6.xlarge"],
  [{ accelerators: "H101" }, "AWS has no H101. Nearest: H100."],
  [{ accelerators: "100GB+" }, "AWS has no GPU that matches 100GB+. Nearest: H100 (80 GB), L4 (24 GB)."],
  [{ accelerators: "H100:3" }, "exactly H100:3 (`accelerators`). Nearest: H100:8."],
  [
    { accelerators: "L4", cpus: "64+" },
    "no L4:1 machine with `cpus: 64+`. Nearest: g6.xlarge (4 vCPUs, 16 GB).",
  ],
  [{ instance_type: "g6.xlarge", memory: 64 }, "no g6.xlarge with `memory: 64`"],
  [{ instance_type: "g6.xlarge", accelerators: "T4" }, "AWS's g6.xlarge has no T4. Nearest: L4."],
  [
    { accelerators: "H100:8", infra: "aws/eu-west-1" },
    "does not offer H100:8 in eu-west-1. Nearest: us-east-1.",
  ],
  [
    { accelerators: "L4", infra: "aws/eu-west-1", use_spot: true },
    "L4:1 in eu-west-1 only on demand (`use_spot`)",
  ],
  [
    { accelerators: "L4", max_hourly_cost: 0.5 },
    "more than `max_hourly_cost: 0.5`. Nearest: g6.xlarge at $0.8.",
  ],
  [{ local_disk: "nvme" }, "`local_disk: nvme:100+`"],
])("%j is explained", async (resources, reason) => {
  expect((await small(["aws"]).plan({ resources })).reasons).toEqual([expect.stringContaining(reason)]);
});

test("the cloud that came closest is explained first", async () => {
  const { reasons } = await small(["gcp", "aws"]).plan({
    resources: { accelerators: "H100:8", max_hourly_cost: 9 },
  });
  expect(reasons).toEqual([expect.stringContaining("max_hourly_cost"), "GCP has no H100. Nearest: L4."]);
});

test("AWS zones go by the account's names, and by id where those are unknown", async () => {
  const spot = { resources: { use_spot: true } };
  expect((await small(["aws"]).plan(spot)).choice.zone).toBe("us-east-1b");
  expect(
    (await small(["aws"]).plan({ resources: { zone: "us-east-1a", use_spot: true } })).choice.hourlyCost,
  ).toBe(0.2);
  expect((await small(["aws"]).plan({})).offers.map(({ region, zone }) => [region, zone])).toEqual([
    ["us-east-1", null],
    ["eu-west-1", null],
  ]);
  expect((await on("aws", SMALL_CATALOG["aws/vms.csv"])(spot.resources)).choice.zone).toBe("use1-az1");
});

test("an autostop passes over machines that cannot stop", async () => {
  const task = { resources: { use_spot: true, accelerators: "L4" } };
  const { offers, rejections } = await small().plan(task, { mustStop: true });
  expect(offers.map((offer) => offer.cloud)).toEqual(["gcp"]);
  expect(rejections).toMatchObject([
    { class: "unsupported", message: expect.stringContaining("spot g6.xlarge on AWS") },
  ]);
  expect((await small(["aws"]).plan(task)).choice.canStop).toBe(false);
});

test("a cloud's provider answers from the catalog, and the cap holds even if a provider overlooks it", async () => {
  const { providers, config } = small();
  const { content: list } = await providers.catalog.prices("aws", config);
  const zoneNames = new Map([
    ["use1-az1", "us-east-1f"],
    ["euw1-az1", "eu-west-1c"],
  ]);
  const provider = {
    capabilities: { stop: true },
    offers: async (request, nodes) =>
      searchOffers(list, AWS_PRICING, { ...request, maxHourlyCost: null }, nodes, zoneNames),
  };
  const registered = new Providers([{ name: "aws", displayName: "AWS", load: async () => provider }], {});
  const under = (cap) =>
    survey(
      registered,
      loadFile(`resources: { infra: aws, use_spot: true, max_hourly_cost: ${cap} }`).tasks[0],
      config,
    );
  const { options } = await under(0.12);
  expect(options).toMatchObject([{ offer: { zone: "us-east-1f", hourlyCost: 0.1 } }]);
  expect(await registered.canStop(options[0].offer)).toBe(false);
  expect(await under(0.05)).toMatchObject({
    options: [],
    rejections: [{ message: expect.stringContaining("max_hourly_cost") }],
  });
});

test("an image for some regions limits the task to them", async () => {
  const { offers } = await small().plan({ resources: { infra: "aws", image_id: { "eu-west-1": "ami-1" } } });
  expect(offers.map((offer) => offer.region)).toEqual(["eu-west-1"]);
});

test("failover gets the cheapest type everywhere, and a few others at a bounded price", async () => {
  const types = Object.entries({ a: 1, b: 1.2, c: 1.9, d: 2.5, e: 2.6 });
  const rows = types.flatMap(([type, price]) =>
    Array.from({ length: 40 }, (_, region) => `${type},L4,1,4,16,${price},,r${region},`),
  );
  const { offers } = await on("aws", priceList(...rows))({ accelerators: "L4" });
  const countOf = (type) => offers.filter((offer) => offer.instanceType === type).length;
  expect(types.map(([type]) => countOf(type))).toEqual([40, 10, 10, 0, 0]);
});

test("accelerators are matched by name, by a unique part of it, or by memory", async () => {
  const plan = on(
    "aws",
    `${HEADER},Arch,GpuInfo
g5.x,A10G,1,4,16,1,,r,,x86_64,
g5g.x,T4g,1,4,8,0.1,,r,,arm64,
inf.x,Inferentia2,1,4,16,0.2,,r,,x86_64,"{'SizeInMiB': 32768}"
amd.x,MI300X,1,4,16,2,,r,,x86_64,
new.x,Z900,1,4,16,3,,r,,x86_64,"{'SizeInMiB': 512000}"
`,
  );
  const typeFor = async (accelerators) => (await plan({ accelerators })).choice?.instanceType;
  const expected = {
    a10g: "g5.x",
    A10: undefined,
    mi300: "amd.x",
    T4g: "g5g.x",
    "16GB+": "g5.x",
    "16GB": undefined,
    "24GB": "g5.x",
    "32GB+": "amd.x",
    "nvidia:32GB+": undefined,
    "200GB+": "new.x",
  };
  for (const [typed, type] of Object.entries(expected)) expect(await typeFor(typed), typed).toBe(type);
});

test("local_disk picks a type that has one", async () => {
  const plan = on(
    "aws",
    `${HEADER},LocalDiskType,NVMeSupported,LocalDiskSize,LocalDiskCount
m6i.2xlarge,,,8,32,1,,r,,,,,
m6id.2xlarge,,,8,32,2,,r,,ssd,False,474,1
m6id.8xlarge,,,32,128,3,,r,,ssd,True,950,2
`,
  );
  const typeFor = async (local_disk) => (await plan({ local_disk })).choice?.instanceType;
  expect(await Promise.all(["ssd:400+", "nvme:400+", "ssd:1900", "2000+"].map(typeFor))).toEqual([
    "m6id.2xlarge",
    "m6id.8xlarge",
    "m6id.8xlarge",
    undefined,
  ]);
});

test("GCP never quotes a host without its GPUs, or a placeholder as a price", async () => {
  const plan = on(
    "gcp",
    priceList(
      "a4-highgpu-8g,,,224,3968,0.0,0.0,r,r-a",
      ",B200,8,,,64,32,r,r-a",
      "a3-edgegpu-8g,,,208,1872,9,,r,r-a",
      ",H100,8,,,30,,r,r-a",
      "g4-standard-48,,,48,180,2,,r,r-a",
      ",tpu-v6e-256,1,,,700.0,700.0,r,r-a",
      ",tpu-v6e-256,1,,,760,700.0,s,s-a",
      ",tpu-v6e-8,1,,,21,,s,s-a",
    ),
  );
  expect((await plan({ accelerators: "B200:8", use_spot: true })).choice.hourlyCost).toBe(32);
  expect((await plan({ instance_type: "a3-edgegpu-8g" })).choice).toMatchObject({
    hourlyCost: 39,
    accelerator: { name: "H100" },
  });
  expect((await plan({ instance_type: "g4-standard-48" })).offers).toEqual([]);
  expect((await plan({ accelerators: "tpu-v6e-256" })).offers).toMatchObject([
    { hourlyCost: 760, canStop: false },
  ]);
  expect((await plan({ accelerators: "tpu-v6e-256", use_spot: true })).offers).toEqual([]);
  expect((await plan({ accelerators: "tpu-v6e-8" })).choice).toMatchObject({
    instanceType: "TPU-VM",
    canStop: true,
  });
});

test.each([
  ["aws", 1, 0],
  ["aws", 101, 9],
  ["aws", 11_240, 10_239 * 0.09 + 85],
  ["aws", 200_000, 10_000],
  ["azure", 101, 8.75],
  ["gcp", 100, 12],
  ["gcp", 2000, 220],
  ["gcp", 20_000, 1600],
  ["lambda", 1000, 0],
  ["local", 1000, 0],
])("egress from %s of %d GB costs $%d", (cloud, gb, cost) => {
  expect(egressRates(small().providers)(cloud, gb)).toBeCloseTo(cost);
});

test("large inputs keep a launch in their cloud", async () => {
  const cloudFor = async (gb) => (await small().plan({ inputs: { "s3://data": gb } })).choice.cloud;
  expect([await cloudFor(1), await cloudFor(100)]).toEqual(["gcp", "aws"]);
});

async function placed(text) {
  const { providers, config } = small();
  const { kind, tasks } = loadFile(text);
  const plan = await planTasks(
    providers,
    kind,
    tasks.map((task) => ({ task, config })),
    ["aws", "gcp"],
  );
  return { ...plan, clouds: plan.tasks.map(({ choice }) => choice.offer.cloud) };
}

const TRAIN = "name: train\nresources: { accelerators: H100:8 }\n";

test("a pipeline moves an earlier task to spare the egress, but not against its order of preference", async () => {
  const pipeline = (gb, resources = "{}") =>
    `name: prep\nresources: ${resources}\noutputs: { "s3://x": ${gb} }\n---\n${TRAIN}`;
  expect((await placed(pipeline(0.1))).clouds).toEqual(["gcp", "aws"]);
  expect((await placed(pipeline(100))).clouds).toEqual(["aws", "aws"]);
  const ordered = await placed(pipeline(100, "{ ordered: [{ infra: gcp }, { infra: aws }] }"));
  expect(ordered.tasks.map((task) => task.egressCost)).toEqual([0, 12]);
  await expect(placed(pipeline(1, "{ cpus: 999 }"))).rejects.toThrow("Task prep: Nothing on AWS, GCP");
});

test("a job group shares a region if it can", async () => {
  const group = (resources) =>
    `name: g\nexecution: parallel\n---\nname: side\nresources: ${resources}\n---\n${TRAIN}`;
  expect(await placed(group("{}"))).toMatchObject({ clouds: ["aws", "aws"], notes: [] });
  expect(await placed(group("{ infra: gcp }"))).toMatchObject({
    clouds: ["gcp", "aws"],
    notes: [expect.stringContaining("No region")],
  });
});
