import { expect, test } from "vitest";
import { judge } from "../../../bench/soak/growth.mjs";

test.each([
  ["warming up", [10, 20, 30, 40, 40, 40, 40, 40, 40], true],
  ["one peak", [40, 40, 40, 40, 40, 40, 40, 40, 90], true],
  ["one more in each round", [40, 41, 42, 43, 44, 45, 46, 47, 48], false],
])("the soak's rule, on %s", (_, counts, isMet) => {
  expect(judge(counts.map((descriptors) => ({ server: { descriptors } })))).toMatchObject([{ isMet }]);
});
