// Loaded with --require, this moves a process's time of day by the milliseconds in the file that CLOCK_SHIFT names.
const { readFileSync } = require("node:fs");

const trueNow = Date.now;
Date.now = () => trueNow() + Number(readFileSync(process.env.CLOCK_SHIFT, "utf8"));
