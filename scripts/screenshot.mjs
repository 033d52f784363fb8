// Makes docs/dashboard.png: a job on `local` that loses its machine twice, in an installation of its own.
// It needs Chromium, and looks best with the fonts Inter and JetBrains Mono.
import { execFileSync } from "node:child_process";
import { mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { launchChromium } from "../test/support/chromium.mjs";

const root = fileURLToPath(new URL("..", import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "aloft-screenshot-"));
const home = join(folder, ".aloft");

/** Fits a line to points by gradient descent, and saves its state at each step. */
const TRAINER = `
const fs = require("node:fs");
const file = process.env.CHECKPOINT;
let { step, w, b } = fs.existsSync(file) ? JSON.parse(fs.readFileSync(file)) : { step: 0, w: 0, b: 0 };
if (step) console.log(\`\\x1b[32mResumed\\x1b[0m from the checkpoint of step \${step}\`);
const xs = [-1, -0.5, 0, 0.5, 1];
const mean = (of) => xs.reduce((sum, x) => sum + of(w * x + b - (2 * x + 0.5), x), 0) / xs.length;
setInterval(() => {
  const loss = mean((error) => error ** 2);
  [step, w, b] = [step + 1, w - 0.01 * mean((error, x) => error * x), b - 0.01 * mean((error) => error)];
  fs.writeFileSync(file, JSON.stringify({ step, w, b }));
  if (step % 10 === 0) console.log(\`step \${step}/5000  loss \\x1b[36m\${loss.toFixed(4)}\\x1b[0m  lr 1.0e-2\`);
}, 150);`;

/** Keeps the name of whoever runs this out of the picture. */
const ALIAS = `
const os = require("node:os");
const real = os.userInfo;
os.userInfo = (...args) => ({ ...real(...args), username: "ada" });`;

writeFileSync(join(folder, "train.cjs"), TRAINER);
writeFileSync(join(folder, "alias.cjs"), ALIAS);
const env = {
  PATH: process.env.PATH,
  HOME: folder,
  ALOFT_HOME: home,
  NODE_OPTIONS: `--require ${join(folder, "alias.cjs")}`,
};

function aloft(...args) {
  const options = { env, cwd: folder, stdio: ["ignore", "pipe", "pipe"] };
  return JSON.parse(
    execFileSync(process.execPath, [join(root, "bin/aloft"), ...args, "-o", "json"], options),
  );
}

async function jobWhen(condition) {
  for (let tries = 0; tries < 120; tries++) {
    const [job] = aloft("jobs", "queue");
    if (!job || condition(job)) return job;
    await setTimeout(500);
  }
  throw new Error(`The job never came to this: ${condition}`);
}

const browser = await launchChromium();
try {
  const run = `CHECKPOINT=${folder}/checkpoint.json ${process.execPath} ${folder}/train.cjs`;
  aloft("jobs", "launch", "-ydn", "finetune", "--infra", "local", run);
  for (const [losses, seconds] of [18, 10, 6].entries()) {
    const job = await jobWhen(
      ({ status, recovery_count: count }) => status === "RUNNING" && count === losses,
    );
    await setTimeout(seconds * 1000);
    if (losses === 2) break;
    // A local node is lost when its folder is gone.
    const [{ id }] = aloft("status", job.current_cluster_name)[0].node_info;
    renameSync(join(home, "local", "nodes", id), join(folder, `lost-${id}`));
  }
  const page = await browser.newPage({ viewport: { width: 1180, height: 720 }, deviceScaleFactor: 1.5 });
  await page.goto(aloft("jobs", "dashboard").url);
  await page.getByRole("link", { name: "finetune" }).click();
  await page.getByText("Attempt 3 begins").waitFor();
  // The log is ended where the picture is.
  await page.getByRole("log").evaluate((log) => {
    log.style.maxHeight = `${innerHeight - log.getBoundingClientRect().top - 20}px`;
    log.scrollTop = log.scrollHeight;
  });
  await page.screenshot({ path: join(root, "docs/dashboard.png") });
} finally {
  await browser.close();
  aloft("jobs", "cancel", "--all", "--yes");
  await jobWhen((job) => job.schedule_state === "DONE");
  aloft("api", "stop");
  rmSync(folder, { recursive: true, force: true });
}
