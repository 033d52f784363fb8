// What each field that describes the machines does on each provider. The other fields are in test/sim.
import { expect, test } from "vitest";
import { bindVolumes } from "../../../src/clusters/task-volumes.ts";
import { REGISTRATIONS } from "../../../src/providers/registry.ts";
import { hintsOf } from "../../../src/task/document/forms.ts";
import { alternative } from "../../../src/task/schema/resources.ts";
import { requestsOn } from "../../support/provider-requests.ts";
import { taskOf } from "./support.ts";

const CLOUDS = ["local", "ssh", "slurm", "kubernetes", "aws", "gcp", "azure"];
const IMAGE = { resources: { image_id: "docker:lab/a" } };
const TPU = { resources: { accelerators: "tpu-v2-8" } };
const LOGIN = {
  SKYPILOT_DOCKER_USERNAME: "a",
  SKYPILOT_DOCKER_PASSWORD: "b",
  SKYPILOT_DOCKER_SERVER: "c.test",
};
const SCRATCH = { volumes: { "/data": { size: 1 } } };
const NAMED = { volumes: { "/data": { name: "data" } } };

/**
 * A field, its value (or one for each cloud), what becomes of it on each of CLOUDS, and what it is set beside.
 * `used`: the provider is asked for something else. `warned` and `refused`: by the field's name, or its value's.
 */
const FIELDS = [
  ["num_nodes", 2, "used"],
  [
    "resources.region",
    on({
      ssh: "here",
      slurm: "there",
      kubernetes: "there",
      aws: "eu-west-1",
      gcp: "europe-west4",
      azure: "westus2",
    }),
    "refused used used used used used used",
  ],
  [
    "resources.zone",
    on({ slurm: "other", aws: "us-east-1a", gcp: "us-central1-b" }),
    "refused refused used refused used used refused",
  ],
  ["resources.accelerators", on({ azure: "V100" }, "L4"), "used"],
  ["resources.gpus", on({ azure: "V100" }, "L4"), "used"],
  ["resources.cpus", on({ gcp: 32 }, 7), "used used used used refused used refused"],
  ["resources.memory", on({ gcp: 128 }, 7), "used used used used refused used refused"],
  [
    "resources.instance_type",
    on({ aws: "g6.xlarge", gcp: "n4-standard-8", azure: "Standard_D8_v3" }, "7CPU--7GB"),
    "refused refused used used used used used",
  ],
  ["resources.use_spot", true, "refused refused refused refused used used used"],
  ["resources.disk_size", 512, "warned warned warned warned used used used"],
  ["resources.ephemeral_storage", 7, "warned warned warned used warned warned warned"],
  ["resources.disk_tier", "high", "warned warned warned warned used used used"],
  ["resources.network_tier", "best", "warned warned warned warned used used refused"],
  ["resources.local_disk", "nvme:7+", "warned warned warned warned refused refused refused"],
  // The first four cost nothing, unless the config prices them.
  ["resources.max_hourly_cost", 0.01, "nothing nothing nothing nothing refused refused refused"],
  // A host of the user's own has no firewall of Aloft's.
  ["resources.ports", 8000, "nothing nothing refused used used used used"],
  ["resources.image_id", "docker:lab/a", "used"],
  [
    "resources.image_id",
    on({ gcp: "projects/lab/global/images/custom", azure: "a:b:c:latest" }, "ami-7"),
    "refused used refused used used used used",
  ],
  ["resources.labels", { team: "a" }, "used"],
  ["resources.volumes", [{ path: "/data" }], "refused"],
  ["resources.accelerator_args", { runtime_version: "a" }, "refused"],
  ["envs", LOGIN, "used used - warned used used used", IMAGE],
  ["config.docker.run_options", "--init", "used used warned warned used used used", IMAGE],
  ["volumes./data", { size: 1 }, "refused refused refused used refused refused refused"],
  ...only("gcp", TPU, [
    ["resources.accelerator_args.runtime_version", "other", "used"],
    ["resources.accelerator_args.gcp_queued_resource", true, "used"],
    ["resources.accelerator_args.tpu_name", "other", "refused"],
    ["resources.accelerator_args.tpu_vm", false, "refused"],
    ["resources.disk_size", 512, "refused"],
    ["resources.disk_tier", "high", "refused"],
    ["resources.network_tier", "best", "warned"],
    ["resources.labels", { team: "a" }, "used"],
    ["resources.use_spot", true, "used"],
  ]),
  ...only("azure", { num_nodes: 2, resources: { accelerators: "H100:8" } }, [
    ["resources.network_tier", "best", "used"],
  ]),
  ...only("kubernetes", SCRATCH, [
    ["volumes./data.size", 7, "used"],
    ["volumes./data.labels", { team: "a" }, "used"],
    ["volumes./data.config.namespace", "other", "used"],
    ["volumes./data.config.storage_class_name", "other", "used"],
    ["volumes./data.config.access_mode", "ReadWriteMany", "used"],
  ]),
  ...only("kubernetes", NAMED, [
    ["volumes./data.name", "other", "used"],
    ["volumes./data.sub_path", "other", "used"],
  ]),
];

function on(byCloud, usual = "other") {
  return (cloud) => byCloud[cloud] ?? usual;
}

function only(cloud, beside, rows) {
  const outcomes = (outcome) => CLOUDS.map((other) => (other === cloud ? outcome : "-")).join(" ");
  return rows.map(([field, value, outcome]) => [field, value, outcomes(outcome), beside]);
}

function withField(fields, [key, ...rest], value) {
  return { ...fields, [key]: rest.length > 0 ? withField(fields?.[key], rest, value) : value };
}

const hostPaths = {
  volume: async (name) => ({
    state: "created",
    volume: {
      name,
      type: "k8s-hostpath",
      cloud: "kubernetes",
      region: "here",
      nameOnCloud: `/${name}`,
      config: {},
      notes: null,
    },
  }),
};

test.for(CLOUDS)("on %s, each field is used, or refused or warned of by name", async (cloud) => {
  const launch = await requestsOn(cloud);
  const outcomeOf = async (fields) => {
    const task = taskOf(JSON.stringify(withField(fields, ["resources", "cloud"], cloud)));
    return launch(await bindVolumes(hostPaths, task), task.config);
  };
  // The first launch also makes what all clusters share.
  await outcomeOf({});
  const usual = new Map([[undefined, await outcomeOf({})]]);
  expect(await outcomeOf({})).toEqual({ ...usual.get(undefined), refusal: undefined });

  const [expected, found] = [[], []];
  for (const [field, values, outcomes, beside] of FIELDS) {
    const wanted = outcomes.split(" ")[CLOUDS.indexOf(cloud)] ?? outcomes;
    if (wanted === "-") continue;
    if (!usual.has(beside)) usual.set(beside, await outcomeOf(beside));
    const value = typeof values === "function" ? values(cloud) : values;
    const { refusal, warnings, requests } = await outcomeOf(withField(beside, field.split("."), value));
    const name = field === "envs" ? "SKYPILOT_DOCKER" : field.replace("./data", "").split(".").at(-1);
    const isNamed = (text) => text.includes(name) || text.includes(value);
    let outcome = requests === usual.get(beside).requests ? "nothing" : "used";
    if (warnings?.some(isNamed)) outcome = "warned";
    if (refusal) outcome = isNamed(refusal) ? "refused" : refusal;
    expected.push(`${field}: ${wanted}`);
    found.push(`${field}: ${outcome}`);
  }
  expect(found).toEqual(expected);
});

test("no provider, and no field of `resources`, is left out", () => {
  expect(REGISTRATIONS.map(({ name }) => name).sort()).toEqual(CLOUDS.toSorted());
  const tried = FIELDS.map(([field]) => field.split(".")[1]);
  const rest = Object.entries(alternative.shape)
    .filter(([name, form]) => !tried.includes(name) && !hintsOf(form.unwrap()).tag)
    .map(([name]) => name);
  // The first two choose the provider, and the others hold for the whole task.
  expect(rest).toEqual(["infra", "cloud", "autostop", "job_recovery", "priority", "priority_class"]);
});
