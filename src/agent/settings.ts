import * as z from "zod";
import {
  autostopSchema,
  hookSchema,
  membershipSchema,
  peersSchema,
  topologySchema,
} from "../protocol/agent.ts";
import { readState, writeState } from "./state-file.ts";

const settingsSchema = z.object({
  membership: membershipSchema.nullable().default(null),
  /** Kept, so that the head finds a restarted worker where it left it. */
  port: z.int().nullable().default(null),
  /** Likewise, for logins from the other nodes. */
  sshPort: z.int().nullable().default(null),
  peers: peersSchema.nullable().default(null),
  /** The absolute destinations that jobs see through a mount namespace. */
  mounts: z.array(z.string()).default([]),

  // The rest is the head's alone.
  topology: topologySchema.nullable().default(null),
  autostop: autostopSchema.nullable().default(null),
  hooks: z.array(hookSchema).default([]),
  /** When the idle time began, and in which run of the node. */
  idle: z.object({ since: z.number(), epoch: z.string() }).nullable().default(null),
  /** From a stop until a start is over. Nothing else tells the next boot from a reboot. */
  expectsStart: z.boolean().default(false),
  /** An autostop under way, which a restarted agent carries through. */
  retiring: z
    .object({ event: z.enum(["stop", "down"]), hooksBegun: z.boolean(), starts: z.int() })
    .nullable()
    .default(null),
});
export type Settings = z.infer<typeof settingsSchema>;

/** What the node has been told about its cluster. It lasts through restarts. */
export class SettingsFile {
  readonly #path: string;
  #current: Settings;

  constructor(path: string) {
    this.#path = path;
    this.#current = readState(path, settingsSchema) ?? settingsSchema.parse({});
  }

  get current(): Readonly<Settings> {
    return this.#current;
  }

  update(change: Partial<Settings>): void {
    const next = { ...this.#current, ...change };
    if (JSON.stringify(next) !== JSON.stringify(this.#current)) writeState(this.#path, next);
    this.#current = next;
  }

  /** For what must take effect even on a full disk, such as an autostop that is due. */
  updateIfPossible(change: Partial<Settings>): void {
    try {
      this.update(change);
    } catch (error) {
      console.error(new Date(), "The settings could not be saved:", error);
      this.#current = { ...this.#current, ...change };
    }
  }
}
