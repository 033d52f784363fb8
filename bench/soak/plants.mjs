/** Leaks to plant in the copy of the server, which show that the soak can fail. Each costs something once a second. */
export const PLANTS = {
  memory: "globalThis.planted = [globalThis.planted, new Array(16384).fill(0)]",
  descriptors: 'require("node:fs").openSync("/dev/null", "r")',
  processes: 'require("node:child_process").spawn("sleep", ["3600"], { stdio: "ignore" })',
};

export const plantedCode = (names) =>
  names.map((name) => `setInterval(() => { ${PLANTS[name]} }, 1000).unref();`);
