// One cloud's vms.csv, grouped by machine type: a search looks at a thousand types, not at every row.
import type { Accelerator } from "../protocol/offer.ts";
import { CsvError, CsvReader } from "./csv.ts";

/** Within a list there is one object for each place, so they compare with `===`. */
export interface Place {
  region: string;
  /** As the catalog has it, which on AWS is the zone's id. */
  zone: string | null;
}

/** Dollars an hour at each of `places`. NaN where the catalog gives no price. */
export interface Prices {
  places: Place[];
  onDemand: number[];
  spot: number[];
}

export interface MachineType {
  /** Empty for accelerators that are priced apart from their host. */
  name: string;
  cpus: number | null;
  memoryGb: number | null;
  accelerator: Accelerator | null;
  isArm: boolean;
  localDisk: { isNvme: boolean; totalGb: number } | null;
  readonly prices: Prices;
}

export interface PriceList {
  machines: MachineType[];
  places: Place[];
  /** The memory of one accelerator, by model, where the list gives a believable figure. */
  acceleratorMemoryGb: Map<string, number>;
  rows: number;
  /** Rows that name no region, or nothing to rent. */
  unusableRows: number;
}

/** Grace superchips come only with ARM processors, and not every list has an Arch column. */
const ARM_ACCELERATORS = /^G[HB]\d/;

export function parsePriceList(bytes: Buffer): PriceList {
  const csv = new CsvReader(bytes);
  const columns = columnsOf(csv);
  const list: PriceList = {
    machines: [],
    places: [],
    acceleratorMemoryGb: new Map(),
    rows: 0,
    unusableRows: 0,
  };
  const variantsByName = new Map<string, MachineType[]>();
  const placesByRegion = new Map<string, Map<string, Place>>();

  const followers = new Map<Place | undefined, Place | undefined>();

  /** Each type lists its places in much the same order, so what followed last time is nearly always right. */
  function placeAfter(previous: Place | undefined): Place | undefined {
    const guess = followers.get(previous);
    if (guess && csv.holds(columns.region, guess.region) && csv.holds(columns.zone, guess.zone ?? ""))
      return guess;
    const place = placeOfRow();
    followers.set(previous, place);
    return place;
  }

  function placeOfRow(): Place | undefined {
    const region = csv.text(columns.region);
    if (region === "") return undefined;
    const zone = csv.text(columns.zone);
    const known = placesByRegion.get(region)?.get(zone);
    if (known) return known;
    const place = { region: csv.keptText(columns.region), zone: csv.keptText(columns.zone) || null };
    placesByRegion.set(region, (placesByRegion.get(region) ?? new Map()).set(zone, place));
    list.places.push(place);
    return place;
  }

  /** Rows that share a name may still differ in size, after an edit or on a marketplace. */
  function machineOfRow(): MachineType | undefined {
    const name = csv.text(columns.name);
    const model = csv.text(columns.accelerator);
    if (name === "" && model === "") return undefined;
    const cpus = csv.number(columns.cpus) || null;
    const memoryGb = csv.number(columns.memory) || null;
    const count = (model && csv.number(columns.count)) || undefined;
    const variants = variantsByName.get(name || model) ?? [];
    for (const known of variants) {
      const hasSameSize = known.cpus === cpus && known.memoryGb === memoryGb;
      const { accelerator } = known;
      if (hasSameSize && accelerator?.count === count && (!count || accelerator?.name === model))
        return known;
    }
    const accelerator = count ? { name: csv.keptText(columns.accelerator), count } : null;
    const machine = { cpus, memoryGb, accelerator, ...detailsOf(csv, columns) };
    variantsByName.set(name || model, [...variants, machine]);
    list.machines.push(machine);
    // Lists disagree on whether this is for one accelerator or for all, and some give 0, or GiB.
    const mib = count === 1 ? Number(/SizeInMiB': (\d+)/.exec(csv.text(columns.gpuInfo))?.[1]) : 0;
    if (accelerator && mib >= 1024) list.acceleratorMemoryGb.set(accelerator.name, Math.round(mib / 1024));
    return machine;
  }

  const identity = [columns.name, columns.accelerator, columns.count, columns.cpus, columns.memory];
  const repeats = (column: number) => csv.repeats(column);
  let machine: MachineType | undefined;
  let place: Place | undefined;
  while (csv.next()) {
    place = placeAfter(place);
    // Lists come sorted by type, so most rows are the last one's machine in another place.
    if (!place) machine = undefined;
    else if (!machine || !identity.every(repeats)) machine = machineOfRow();
    if (!place || !machine) {
      list.unusableRows++;
      continue;
    }
    const { prices } = machine;
    prices.places.push(place);
    prices.onDemand.push(csv.number(columns.price));
    prices.spot.push(csv.number(columns.spotPrice));
    list.rows++;
  }
  const hasPrice = ({ prices }: MachineType) => [...prices.onDemand, ...prices.spot].some((cost) => cost > 0);
  if (!list.machines.some(hasPrice)) throw new CsvError("It holds no prices.");
  return list;
}

function columnsOf(csv: CsvReader) {
  return {
    name: csv.column("InstanceType"),
    accelerator: csv.column("AcceleratorName"),
    count: csv.column("AcceleratorCount"),
    cpus: csv.column("vCPUs"),
    memory: csv.column("MemoryGiB"),
    price: csv.column("Price"),
    region: csv.column("Region"),
    spotPrice: csv.optionalColumn("SpotPrice"),
    zone: csv.optionalColumn("AvailabilityZone"),
    gpuInfo: csv.optionalColumn("GpuInfo"),
    arch: csv.optionalColumn("Arch"),
    nvme: csv.optionalColumn("NVMeSupported"),
    diskType: csv.optionalColumn("LocalDiskType"),
    diskSize: csv.optionalColumn("LocalDiskSize"),
    diskCount: csv.optionalColumn("LocalDiskCount"),
  };
}

function detailsOf(csv: CsvReader, columns: ReturnType<typeof columnsOf>) {
  const totalGb = csv.number(columns.diskSize) * (csv.number(columns.diskCount) || 1);
  const hasSsd = totalGb > 0 && csv.text(columns.diskType).toLowerCase() !== "hdd";
  const prices: Prices = { places: [], onDemand: [], spot: [] };
  return {
    name: csv.keptText(columns.name),
    isArm: csv.text(columns.arch).startsWith("arm") || ARM_ACCELERATORS.test(csv.text(columns.accelerator)),
    localDisk: hasSsd ? { isNvme: csv.text(columns.nvme).toLowerCase() === "true", totalGb } : null,
    prices,
  };
}
