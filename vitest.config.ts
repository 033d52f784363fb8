import { defineConfig } from "vitest/config";
import { LongestFirst } from "./test/support/longest-first.ts";

const KUBERNETES = "test/beds/kubernetes*.test.ts";
const POSTGRES = "test/beds/postgres*.test.ts";
// The limits only end a test that hangs. They leave room for a machine that is busy with other suites.
const shared = { testTimeout: 300_000, hookTimeout: 120_000, setupFiles: ["test/support/isolate.ts"] };

export default defineConfig({
  test: {
    reporters: ["default", "./test/support/refuse-skips.ts"],
    // More than two cores' worth, since most tests wait for much of their time.
    maxWorkers: 4,
    teardownTimeout: 60_000,
    sequence: { sequencer: LongestFirst },
    projects: [
      { test: { ...shared, name: "unit", include: ["test/unit/**/*.test.ts"] } },
      { test: { ...shared, name: "cli", include: ["test/cli/**/*.test.ts"] } },
      { test: { ...shared, name: "sim", include: ["test/sim/**/*.test.ts"] } },
      {
        test: {
          ...shared,
          name: "beds",
          include: ["test/beds/**/*.test.ts"],
          exclude: [KUBERNETES, POSTGRES],
        },
      },
      {
        test: {
          ...shared,
          name: "postgres",
          // The other projects run the same suites of state and lifecycle on SQLite.
          include: [POSTGRES, "test/unit/state/store.test.ts", "test/cli/lifecycle.test.ts"],
          setupFiles: [...shared.setupFiles, "test/beds/postgres-setup.ts"],
        },
      },
      {
        test: {
          ...shared,
          name: "kubernetes",
          include: [KUBERNETES],
          globalSetup: "test/beds/kubernetes-setup.ts",
          // They share one node, whose labels and GPUs they change.
          maxWorkers: 1,
          sequence: { groupOrder: 1 },
        },
      },
      // Not isolated, since npm needs the developer's own settings to reach its registry.
      {
        test: {
          name: "package",
          include: ["test/package/**/*.test.ts"],
          testTimeout: 600_000,
          // Removing an installed clone is slow.
          hookTimeout: 300_000,
        },
      },
    ],
  },
});
