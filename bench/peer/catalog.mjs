// The corpus's price lists, with the files that SkyPilot would otherwise try to download. No price is changed.
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { writeFiles } from "../support/installation.mjs";
import { CORPUS } from "../support/needs.mjs";

export const CATALOG = join(CORPUS, "catalog");
export const pricedClouds = () => readdirSync(CATALOG).filter((name) => !name.includes("."));

const UNPRICED_CLOUDS = `cudo do fluidstack hyperbolic ibm mithril oci paperspace primeintellect scp seeweb
  shadeform verda vsphere yotta`.split(/\s+/);
const EMPTY_LIST =
  "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone\n";

const read = (file) => readFileSync(join(CATALOG, file), "utf8");

function acceleratorList() {
  const cloudsOf = new Map();
  for (const cloud of pricedClouds()) {
    const [header, ...rows] = read(`${cloud}/vms.csv`).trim().split(/\r?\n/);
    // No quoted cell comes before this column.
    const column = header.split(",").indexOf("AcceleratorName");
    for (const name of new Set(rows.map((row) => row.split(",")[column]).filter(Boolean))) {
      cloudsOf.set(name, [...(cloudsOf.get(name) ?? []), `'${cloud}'`]);
    }
  }
  const rows = [...cloudsOf].map(([name, clouds]) => `${name},"[${clouds.join(", ")}]"\n`);
  return `AcceleratorName,Clouds\n${rows.join("")}`;
}

function imageList() {
  const lines = read("aws/images.csv").trim().split("\n");
  const tag = "skypilot:custom-gpu-ubuntu";
  const renamed = lines
    .filter((line) => line.startsWith(`${tag},`))
    .map((line) => line.replace(tag, `${tag}-cuda13`));
  return `${[...lines, ...renamed].join("\n")}\n`;
}

export function writeCatalog(folder) {
  cpSync(CATALOG, folder, { recursive: true });
  writeFiles(folder, {
    ...Object.fromEntries(UNPRICED_CLOUDS.map((cloud) => [`${cloud}/vms.csv`, EMPTY_LIST])),
    "aws/az_mappings-default.csv": read("aws/az_mappings.csv"),
    "aws/images.csv": imageList(),
    "common/accelerators.csv": acceleratorList(),
    "common/metadata.csv": "GPU,MemoryGB,Manufacturer\nL4,24,NVIDIA\n",
    "gcp/accelerator_quota_mapping.csv": "Accelerator,OnDemandInstanceCode,SpotInstanceCode\n",
  });
}
