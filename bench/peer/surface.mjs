import { runBundled } from "../support/run-bundled.mjs";

await runBundled(new URL("surface-main.ts", import.meta.url), "bench-surface");
