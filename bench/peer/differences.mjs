// Judges the two tools' observations. A difference passes only if it is here, and its row is in the migration guide.
import { isDeepStrictEqual } from "node:util";

/** `row` is the first cell of a row in docs/migrating.md. `aloft` is what Aloft must then give, where undefined is nothing. */
const DELIBERATE = [
  { name: /\bMY_VERSION$/, aloft: "3.10", row: "Values of `envs`" },
  {
    name: /\b(SKYPILOT_(RAY_\w+|POD_\w+|IN_CLUSTER_CONTEXT_NAME)|PYTHONBREAKPOINT)$/,
    aloft: undefined,
    row: "Variables of SkyPilot's own runtime",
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
        (known) => known.name.test(name) && isDeepStrictEqual(known.aloft, aloft[name]),
      );
      const row = entry && guide.includes(`\n| ${entry.row} |`) ? entry.row : null;
      return { name, skypilot: skypilot[name], aloft: aloft[name], row };
    });
  return { compared: compared.length, differences };
}
