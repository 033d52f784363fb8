// Sums up the catalog's rows. Pure.
import { groupBy } from "../base/group-by.ts";
import type { GpuRow } from "../protocol/planning.ts";

/** Prices are for an hour of one device, since machines hold different numbers of them. */
export interface Model {
  name: string;
  memory: number | null;
  onDemand: Cheapest | undefined;
  spot: Cheapest | undefined;
  clouds: string[];
  regions: number;
}

export interface Cheapest {
  price: number;
  cloud: string;
}

/** The dagger marks a cloud that Aloft can only price. */
export const cloudOf = ({ cloud, launchable }: GpuRow) => (launchable ? cloud : `${cloud} †`);

export const perDevice = (row: GpuRow, market: "price" | "spot_price") =>
  row[market] === null ? null : row[market] / row.accelerator_count;

/** The share of the on-demand price that spot saves. */
export const savingOf = ({ price, spot_price: spot }: GpuRow) =>
  price && spot !== null ? 1 - spot / price : null;

export function cheapest(rows: GpuRow[], market: "price" | "spot_price"): Cheapest | undefined {
  let best: Cheapest | undefined;
  for (const row of rows) {
    const price = perDevice(row, market);
    // The catalog writes 0 for a price that it does not know.
    if (price && price < (best?.price ?? Infinity)) best = { price, cloud: cloudOf(row) };
  }
  return best;
}

/** Those that most clouds and regions offer come first. */
export function modelsOf(rows: GpuRow[]): Model[] {
  const byName = groupBy(rows, (row) => row.accelerator_name);
  const models = [...byName].map(([name, offers]) => ({
    name,
    memory: offers.find((row) => row.device_memory)?.device_memory ?? null,
    onDemand: cheapest(offers, "price"),
    spot: cheapest(offers, "spot_price"),
    clouds: [...new Set(offers.map(({ cloud }) => cloud))].sort(),
    regions: new Set(offers.map(({ cloud, region }) => `${cloud} ${region}`)).size,
  }));
  return models.sort((a, b) => b.clouds.length - a.clouds.length || b.regions - a.regions);
}
