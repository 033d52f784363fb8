// Finds what the config names. Aloft only ever reads these.
import * as z from "zod";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_REGION } from "../../protocol/scopes.ts";
import type { Arm } from "./arm.ts";
import { nameIn } from "./layout.ts";
import { invalid, usersGroup } from "./settings.ts";

export const suppliedSchema = z.object({ id: z.string(), location: z.string().toLowerCase().default("") });
type Supplied = z.infer<typeof suppliedSchema>;

export interface Kind<T extends Supplied> {
  /** In the config's `azure` section. */
  key: string;
  noun: string;
  type: string;
  schema: z.ZodType<T>;
}

export function listSupplied<T extends Supplied>(arm: Arm, { type, schema }: Kind<T>): Promise<T[]> {
  return arm.list(`${arm.root}/providers/${type}`, schema);
}

/** By name or by ID. There is at least one, and a name may be in use in several groups. */
export async function findSupplied<T extends Supplied>(arm: Arm, kind: Kind<T>, named: string): Promise<T[]> {
  const isNamed = ({ id }: T) => [id, nameIn(id)].some((name) => name.toLowerCase() === named.toLowerCase());
  const found = (await listSupplied(arm, kind)).filter(isNamed);
  if (found.length > 0) return found;
  throw invalid(
    `The Azure subscription has no ${kind.noun} named ${named} that this login can see.`,
    `Correct \`azure.${kind.key}\`.`,
  );
}

/** For what serves only the machines of its own region. */
export async function findSuppliedIn<T extends Supplied>(
  arm: Arm,
  kind: Kind<T>,
  named: string,
  region: string | null,
): Promise<T> {
  const all = await findSupplied(arm, kind, named);
  const [found, ...others] = all.filter(({ location }) => location === region);
  if (found && others.length === 0) return found;
  if (found) {
    throw failure("invalid_request", `More than one ${kind.noun} in ${region} is named ${named}.`, {
      next: `Give its ID in \`azure.${kind.key}\`.`,
      scope: WHOLE_REGION,
    });
  }
  throw failure("invalid_request", `The ${kind.noun} ${named} is not in ${region}.`, {
    next: `Launch in its region: ${all.map(({ location }) => location).join(", ")}.`,
    scope: WHOLE_REGION,
  });
}

/** Where clusters are made: in the group of `azure.resource_group_vm`, or anywhere in the subscription. */
export async function launchScope(arm: Arm, config: Config): Promise<string> {
  const group = usersGroup(config);
  if (!group) return arm.root;
  const id = `${arm.root}/resourceGroups/${group}`;
  if (await arm.find(id, suppliedSchema)) return id;
  const message = `The Azure subscription has no resource group named ${group}.`;
  throw invalid(message, "Create it, or correct `azure.resource_group_vm`.");
}
