// Judges the two tools' observations. A difference passes only if it is here, and its row is in the migration guide.
import { isDeepStrictEqual } from "node:util";

const is = (expected) => (value) => value === expected;
const isPresent = (value) => value !== undefined;

/** `row` is the first cell of a row in docs/migrating.md. `aloft` and `skypilot` say which values that row covers. */
const DELIBERATE = [
  { row: "Values of `envs`", name: /\bMY_VERSION$/, skypilot: is("3.1"), aloft: is("3.10") },
  {
    row: "Variables of SkyPilot's own runtime",
    name: /\b(SKYPILOT_(RAY_\w+|POD_\w+|IN_CLUSTER_CONTEXT_NAME)|PYTHONBREAKPOINT)$/,
    skypilot: isPresent,
    aloft: is(undefined),
  },
  { row: "`-o json`", name: /: key /, skypilot: is("<null>"), aloft: isPresent },
  {
    row: "A job in `queue`",
    name: /^queue: key resources$/,
    skypilot: is("2x[CPU:0.5]"),
    aloft: is("2x[CPU:1+]"),
  },
  {
    row: "A job in `queue`",
    name: /^queue: key log_path$/,
    skypilot: isPresent,
    aloft: is("~/sky_logs/1-first"),
  },
  {
    row: "Clusters",
    name: /^managed job: SKYPILOT_CLUSTER_INFO$/,
    skypilot: isPresent,
    aloft: (value) => /"managed-1-\w+"/.test(value),
  },
];

export function judge({ skypilot, aloft }, guide) {
  const names = [...new Set([...Object.keys(skypilot), ...Object.keys(aloft)])];
  const isAddedKey = (name) => name.includes(": key ") && !(name in skypilot);
  const compared = names.filter((name) => !isAddedKey(name));
  const differences = compared
    .filter((name) => !isDeepStrictEqual(skypilot[name], aloft[name]))
    .map((name) => {
      const entry = DELIBERATE.find(
        (known) => known.name.test(name) && known.skypilot(skypilot[name]) && known.aloft(aloft[name]),
      );
      const row = entry && guide.includes(`\n| ${entry.row} |`) ? entry.row : null;
      return { name, skypilot: skypilot[name], aloft: aloft[name], row };
    });
  return { compared: compared.length, differences };
}
