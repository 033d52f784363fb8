// The files that remote users have sent, each user's in an area of their own under ALOFT_HOME/uploads.
import { createHash } from "node:crypto";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { ignore } from "../../base/async.ts";
import { ifExists } from "../../base/errors.ts";
import { homeLayout } from "../../base/home.ts";
import type { World } from "../../clusters/world.ts";
import type { User } from "../../state/records.ts";
import { type AreaWorld, UploadArea } from "./area.ts";

const DEFAULT_LIMIT_GB = 10;
const PATROL_MS = 3_600_000;

export class Uploads {
  readonly #folder: string;
  readonly #world: World;
  readonly #areaWorld: AreaWorld;
  readonly #areas = new Map<string, UploadArea>();

  constructor(home: string, world: World, limitGb = DEFAULT_LIMIT_GB) {
    this.#folder = homeLayout(home).uploads;
    this.#world = world;
    const hasEnded = async (id: string) => {
      const request = await world.store.request(id);
      return request && request.finishedAt !== null;
    };
    this.#areaWorld = { limitGb, clock: world.clock, hasEnded };
  }

  of({ id }: User): UploadArea {
    return this.#area(createHash("sha256").update(id).digest("hex").slice(0, 32));
  }

  async patrol(signal: AbortSignal): Promise<void> {
    const { clock, observer } = this.#world;
    while (!signal.aborted) {
      await this.#tidyAll().catch(observer.bug);
      await clock.sleep(PATROL_MS, signal).catch(ignore);
    }
  }

  async #tidyAll(): Promise<void> {
    for (const name of ifExists(() => readdirSync(this.#folder)) ?? [])
      await this.#area(name).tidy().catch(this.#world.observer.bug);
  }

  #area(name: string): UploadArea {
    const area = this.#areas.get(name) ?? new UploadArea(join(this.#folder, name), this.#areaWorld);
    this.#areas.set(name, area);
    return area;
  }
}
