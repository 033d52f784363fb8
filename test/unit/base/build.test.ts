import { expect, test } from "vitest";
import { isNewer } from "../../../src/base/build.ts";

test("a build outranks exactly those of earlier versions, whenever they were built", () => {
  const versions = ["0.9.0", "0.10.0-rc.2", "0.10.0-rc.10", "0.10.0", "0.10.1-beta", "0.10.1", "1.0.0"];
  const builds = versions.map((version, rank) => ({ version, id: version, builtAt: -rank }));
  for (const [rank, build] of builds.entries())
    expect(builds.filter((other) => isNewer(build, other))).toEqual(builds.slice(0, rank));
});
