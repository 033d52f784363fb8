import { expect, onTestFinished, test } from "vitest";
import { startCrowdedServer } from "../../bench/support/crowd.mjs";
import { installation } from "../support/installation.ts";

// It wires the server's parts by itself, and CI runs no benchmark that would show it falling behind.
test("the benchmarks' crowded server answers the built CLI", async () => {
  const user = installation();
  const { nextReport, stop } = await startCrowdedServer(user, 3);
  onTestFinished(stop);
  await nextReport();
  expect((await user.ok(["jobs", "queue"])).stdout).toContain("3 RUNNING");
});
