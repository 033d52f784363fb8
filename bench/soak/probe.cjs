// Loaded into the soak's copies of the server, the agent and the balancer, to read what /proc cannot show.
const { existsSync, renameSync, writeFileSync } = require("node:fs");
const { join } = require("node:path");
const v8 = require("node:v8");
const vm = require("node:vm");

const readings = join(__dirname, "readings");

// Aloft has no use for this signal, and a process without the probe ignores it.
process.on("SIGWINCH", () => {
  v8.setFlagsFromString("--expose-gc");
  globalThis.collectGarbage ??= vm.runInNewContext("gc");
  globalThis.collectGarbage();
  // Dead buffers are freed in the background, which the next collection waits for.
  globalThis.collectGarbage();
  if (existsSync(join(readings, "snapshots")))
    v8.writeHeapSnapshot(join(readings, `${process.pid}.heapsnapshot`));
  const { heapUsed, external } = process.memoryUsage();
  const file = join(readings, String(process.pid));
  writeFileSync(`${file}.new`, String(heapUsed + external));
  renameSync(`${file}.new`, file);
});
