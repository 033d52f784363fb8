import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

/** So that it reaches only the pages that it is sent to. */
const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--no-proxy-server",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/** The one that ALOFT_CHROMIUM names, or else the one on the PATH. */
export function launchChromium() {
  const onPath = () => execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath: process.env.ALOFT_CHROMIUM || onPath(), args: QUIET });
}
