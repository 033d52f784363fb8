import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { installation } from "../support/installation.ts";
import { priceList, priceMirror, SMALL_CATALOG } from "../support/prices.ts";
import { scratch } from "../support/scratch.ts";

const withPrices = (options = {}) =>
  installation({ ...options, env: { ALOFT_CATALOG_DIR: scratch(SMALL_CATALOG) } });

test("plan ranks clouds that need no credentials, and marks those that cannot be launched on", async () => {
  const user = withPrices({ files: { "task.yaml": "num_nodes: 2\nresources: { accelerators: L4 }" } });
  const { choice, candidates } = await user.json(["plan", "task.yaml", "--clouds", "aws,GCP"]);
  expect(choice).toMatchObject({
    cloud: "gcp",
    instance_type: "g2-standard-4",
    region: "us-central1",
    zone: "us-central1-a",
    accelerators: { L4: 1 },
    use_spot: false,
    hourly_cost_per_node: 0.7,
    hourly_cost: 1.4,
    launchable: true,
  });
  expect(candidates.map((row) => row.hourly_cost)).toEqual([1.4, 1.6, 1.8]);

  const { stdout, stderr } = await user.ok(["plan", "task.yaml", "--clouds", "aws,lambda"]);
  expect(stdout).toMatch(/AWS \(us-east-1\) +g6.xlarge/);
  expect(stdout).not.toContain("cannot launch on it yet");
  expect(stdout).toContain("$1.60 an hour, or up to $1.80 after failover");
  expect(stderr).toMatch(/Skipped: There is no catalog file .*lambda/);

  const env = {
    ALOFT_CATALOG_DIR: scratch({ "lambda/vms.csv": priceList("gpu_1x_l4,L4,1,8,32,0.6,,us-east-1,") }),
  };
  const onLambda = ["plan", "task.yaml", "--clouds", "lambda"];
  expect((await user.json(onLambda, { env })).choice.launchable).toBe(false);
  expect((await user.ok(onLambda, { env })).stdout).toMatch(/\(us-east-1\)\*.*cannot launch on it yet/s);
  expect((await user.json(["plan"])).choice).toMatchObject({ cloud: "local", launchable: true });
});

test("what cannot be planned or launched exits 1 with the reason", async () => {
  const user = withPrices();
  for (const [args, reason] of [
    ["plan --clouds aws,gcp --gpus H100:3", "Nearest: H100:8"],
    ["plan --clouds lambda,nebius,vast", "The prices of 2 other clouds are missing too."],
    ["plan --clouds asw", 'no infrastructure named "asw"'],
    ["plan --clouds oci", "neither price oci"],
    ["plan --clouds aws --infra gcp", "GCP is not among `--clouds`"],
    ["launch -y --infra vast", "cannot launch on vast yet"],
    ["gpus list L4:0", "is not an accelerator"],
    ["gpus list --infra aws/nowhere", "no region nowhere"],
  ]) {
    const { code, stdout } = await user.run([...args.split(" "), "-o", "json"]);
    expect(code, args).toBe(1);
    expect(JSON.stringify(JSON.parse(stdout).error).replaceAll('\\"', '"'), args).toContain(reason);
  }
  expect(await user.json(["status"])).toEqual([]);
});

test("a pipeline is planned as a whole", async () => {
  const pipeline = `name: prep\ninputs: { "gs://raw": 1000 }\noutputs: { "gs://x": 10 }\n---\nname: train\nresources: { accelerators: H100:8 }`;
  const user = withPrices({ files: { "pipeline.yaml": pipeline } });
  const args = ["plan", "pipeline.yaml", "--clouds", "aws,gcp"];
  expect(await user.json(args)).toMatchObject({
    kind: "pipeline",
    tasks: [
      { choice: { cloud: "gcp" }, egress_cost: 0 },
      { choice: { cloud: "aws" }, egress_cost: 1.2 },
    ],
    total_cost: 56.55,
  });
  expect((await user.ok(args)).stdout).toMatch(/train +1 +AWS.*55\.00 +1\.20/);
});

test("each command's own ALOFT_CATALOG_DIR counts, not the one that the server started with", async () => {
  const user = withPrices({ files: { "mine/aws/vms.csv": priceList("m7i.2xlarge,,,8,32,0.01,,r,") } });
  const costWith = async (env) => (await user.json(["plan", "--clouds", "aws"], { env })).choice.hourly_cost;
  expect([await costWith({}), await costWith({ ALOFT_CATALOG_DIR: "mine" }), await costWith({})]).toEqual([
    0.4, 0.01, 0.4,
  ]);
});

test("prices are downloaded only by a command that needs them, and only once", async () => {
  const mirror = await priceMirror({ ...SMALL_CATALOG });
  const user = installation({
    config: `catalog: { mirror: "${mirror.url}" }`,
    env: { ALOFT_CATALOG_DIR: "" },
  });
  await user.ok(["launch", "-y", "-c", "c", "--infra", "local", "true"]);
  for (const args of ["status", "check local", "plan --infra local", "gpus list --infra local"])
    await user.ok(args.split(" "));
  expect(mirror.asked).toEqual([]);
  expect(existsSync(join(user.home, "catalog"))).toBe(false);

  await user.ok(["plan", "--clouds", "gcp"]);
  await user.ok(["api", "stop"]);
  expect((await user.json(["plan", "--clouds", "gcp"])).choice.instance_type).toBe("n2-standard-8");
  expect(mirror.asked).toEqual(["gcp/vms.csv"]);
});

test("gpus list shows prices, and what is free here", async () => {
  const user = withPrices({ config: "local: { accelerators: { L4: 4 } }" });
  await user.ok(["launch", "-y", "-c", "c", "--infra", "local", "--gpus", "24GB+:1"]);
  const { stdout, stderr } = await user.ok(["gpus", "list"]);
  expect(stdout).toMatch(/L4 +1, 2, 4 +3 of 4 free/);
  expect(stdout).toMatch(/H100 +8 +AWS/);
  expect(stderr.match(/Warning/g)).toHaveLength(1);

  expect((await user.json(["gpus", "list", "l4:1"])).L4).toMatchObject([
    { cloud: "GCP", instance_type: "g2-standard-4", price: 0.7, spot_price: 0.25, device_memory: 24 },
    { cloud: "AWS", price: 0.8, region: "us-east-1", cpu_count: 4, memory: 16 },
    { cloud: "Local", accelerator_count: 4, free: 3, launchable: true },
  ]);
  const { L4 } = await user.json(["gpus", "list", "L4", "--infra", "aws", "--all-regions"]);
  expect(L4.map((row) => [row.region, row.spot_price])).toEqual([
    ["us-east-1", 0.3],
    ["eu-west-1", null],
  ]);
  expect(Object.keys(await user.json(["gpus", "list", "80GB+"]))).toEqual(["H100"]);

  const old = await user.ok(["show-gpus", "H100:4", "--cloud", "aws"]);
  expect(old.stderr).toContain("gpus list");
  expect(old.stderr).toContain("No H100:4 was found. Nearest: H100:8.");
  for (const args of ["L4 -a", "--all-regions", "L4 --all-regions --infra aws/us-east-1"]) {
    expect((await user.run(["gpus", "list", ...args.split(" ")])).code, args).toBe(2);
  }
});
