// Prices and images, from the hosted catalog or from a folder of the user's. Nothing is read until it is needed.
import { join } from "node:path";
import { type Clock, systemClock } from "../base/clock.ts";
import { errorMessage } from "../base/errors.ts";
import { expandHome } from "../base/files.ts";
import { HOUR_MS } from "../base/times.ts";
import type { Config } from "../config/load.ts";
import { AloftError, failure, toFailure } from "../protocol/failure.ts";
import { WHOLE_CLOUD } from "../protocol/scopes.ts";
import { CatalogFile, type Format } from "./catalog-file.ts";
import { CsvReader } from "./csv.ts";
import { download, HOSTED } from "./download.ts";
import { type PriceList, parsePriceList } from "./price-list.ts";

const FRESH_FOR_MS = 7 * HOUR_MS;
const RETRY_AFTER_MS = HOUR_MS / 4;

export interface Reading<T> {
  content: T;
  /** What the user should know about it, such as that it is old. */
  notes: string[];
}

export interface CatalogImage {
  tag: string;
  /** Null for an image that is the same everywhere. */
  region: string | null;
  id: string;
}

/** An AWS account's name for each zone id, such as `us-east-1a` for `use1-az1`. */
export type ZoneNames = ReadonlyMap<string, string>;

const PRICES: Format<PriceList> = { parse: parsePriceList, rows: (list) => list.rows };

const IMAGES: Format<CatalogImage[]> = {
  parse(bytes) {
    const csv = new CsvReader(Buffer.concat([bytes, Buffer.from("\n")])); // Its rows may be short.
    const [tag, region, id] = [csv.column("Tag"), csv.column("Region"), csv.column("ImageId")];
    const images: CatalogImage[] = [];
    while (csv.next())
      images.push({ tag: csv.text(tag), region: csv.text(region) || null, id: csv.text(id) });
    return images.filter((image) => image.id !== "");
  },
  rows: (images) => images.length,
};

const ZONE_NAMES: Format<ZoneNames> = {
  parse(bytes) {
    const csv = new CsvReader(bytes);
    const [id, name] = [csv.column("AvailabilityZone"), csv.column("AvailabilityZoneName")];
    const names = new Map<string, string>();
    while (csv.next()) names.set(csv.text(id), csv.text(name));
    return names;
  },
  rows: (names) => names.size,
};

export class Catalog {
  readonly #folder: string;
  readonly #clock: Pick<Clock, "now">;
  /** By name, such as `aws/vms.csv`. One of each is kept, whichever folder it was last read from. */
  readonly #files = new Map<string, CatalogFile<unknown>>();
  /** These two are by name and mirror, so that a corrected mirror is tried at once. */
  readonly #downloads = new Map<string, Promise<string | undefined>>();
  readonly #failures = new Map<string, { at: number; reason: string }>();

  constructor(home: string, clock: Pick<Clock, "now"> = systemClock) {
    this.#folder = join(home, "catalog");
    this.#clock = clock;
  }

  async prices(cloud: string, config: Config): Promise<Reading<PriceList>> {
    const { content, notes } = await this.#read(`${cloud}/vms.csv`, PRICES, config);
    if (content.unusableRows === 0) return { content, notes };
    const skipped = `Rows of ${cloud}/vms.csv that name no region or no machine are left out: ${content.unusableRows}.`;
    return { content, notes: [...notes, skipped] };
  }

  images(cloud: string, config: Config): Promise<Reading<CatalogImage[]>> {
    return this.#read(`${cloud}/images.csv`, IMAGES, config);
  }

  /** The mapping that the user has put beside the prices, if any. It is never downloaded: each account has its own. */
  zoneNames(cloud: string, config: Config): ZoneNames | undefined {
    return this.#file(`${cloud}/az_mappings.csv`, ZONE_NAMES, config).read()?.content;
  }

  /** Resolves when no download is under way. */
  async idle(): Promise<void> {
    await Promise.all(this.#downloads.values());
  }

  async #read<T>(name: string, format: Format<T>, config: Config): Promise<Reading<T>> {
    const file = this.#file(name, format, config);
    try {
      if (config.catalog?.dir === undefined) return await this.#readDownloaded(name, file, config);
      const version = file.read();
      if (version) return { content: version.content, notes: [] };
    } catch (error) {
      const cause = toFailure(error);
      throw cause.class === "system" ? new AloftError({ ...cause, scope: WHOLE_CLOUD }) : error;
    }
    throw failure("not_found", `There is no catalog file ${file.path}.`, {
      code: "no_catalog",
      next: "Add the file, or unset ALOFT_CATALOG_DIR and `catalog.dir` to have it downloaded.",
      scope: WHOLE_CLOUD,
    });
  }

  async #readDownloaded<T>(name: string, file: CatalogFile<T>, config: Config): Promise<Reading<T>> {
    const sources = config.catalog?.mirror ? [config.catalog.mirror] : HOSTED;
    const key = `${name} ${sources[0]}`;
    const firstProblem = file.read() ? undefined : await this.#download(key, sources, name, file);
    const version = file.read();
    if (!version) {
      throw failure("system", `The catalog file ${name} could not be downloaded, and there is no copy.`, {
        code: "no_catalog",
        detail: firstProblem,
        next: "On a closed network, set `catalog.mirror` in the config, or ALOFT_CATALOG_DIR to a folder with a copy.",
        scope: WHOLE_CLOUD,
      });
    }

    const { content, writtenAt } = version;
    if (file.isEdited()) {
      return {
        content,
        notes: [`${file.path} has been edited, so it is not updated. Delete it to undo that.`],
      };
    }
    const now = this.#clock.now();
    if (Math.abs(now - writtenAt) < FRESH_FOR_MS) return { content, notes: [] };
    const failed = this.#failures.get(key);
    if (!failed || now - failed.at >= RETRY_AFTER_MS) void this.#download(key, sources, name, file);
    const state = failed ? `could not be updated: ${failed.reason.split("\n")[0]}` : "is being updated.";
    return { content, notes: [`The catalog's ${name} is ${describeAge(now - writtenAt)} old, and ${state}`] };
  }

  /** Resolves with what went wrong, if anything did. */
  #download(key: string, sources: string[], name: string, file: CatalogFile<unknown>) {
    const attempt = async () => {
      try {
        await download(sources, name, (bytes) => file.replaceWith(bytes));
        this.#failures.delete(key);
      } catch (error) {
        this.#failures.set(key, { at: this.#clock.now(), reason: errorMessage(error) });
      }
      this.#downloads.delete(key);
      return this.#failures.get(key)?.reason;
    };
    const running = this.#downloads.get(key) ?? attempt();
    this.#downloads.set(key, running);
    return running;
  }

  #file<T>(name: string, format: Format<T>, { catalog }: Config): CatalogFile<T> {
    const path = join(catalog?.dir === undefined ? this.#folder : expandHome(catalog.dir), name);
    if (this.#files.get(name)?.path !== path) this.#files.set(name, new CatalogFile(path, format));
    return this.#files.get(name) as CatalogFile<T>;
  }
}

function describeAge(ageMs: number): string {
  const hours = Math.max(0, Math.floor(ageMs / HOUR_MS));
  return hours < 48 ? `${hours} hours` : `${Math.floor(hours / 24)} days`;
}
