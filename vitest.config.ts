import { defineConfig } from "vitest/config";

const KUBERNETES = "test/beds/kubernetes*.test.ts";
const POSTGRES = "test/beds/postgres*.test.ts";
const shared = { testTimeout: 120_000, hookTimeout: 120_000, setupFiles: ["test/support/isolate.ts"] };

export default defineConfig({
  test: {
    reporters: ["default", "./test/support/refuse-skips.ts"],
    maxWorkers: 3,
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
          testTimeout: 300_000,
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
