import { createWriteStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { rootMessage } from "../../base/errors.ts";
import { fetchWithLogin } from "../../base/outbound.ts";
import { run } from "../run-program.ts";

const DOWNLOAD_TIMEOUT_MS = 15 * 60_000;

/** Gives what went wrong, if anything did. */
export async function tryDownload(url: string, file: string): Promise<string | undefined> {
  const hasCurl = (await run(["curl", "--version"])).ok;
  return hasCurl ? withCurl(url, file) : withNode(url, file);
}

/** Unlike Node.js, curl follows the machine's proxy settings. The URL may hold a password, so it is no argument. */
async function withCurl(url: string, file: string): Promise<string | undefined> {
  const limits = ["--connect-timeout", "15", "--speed-time", "60", "--retry", "2"];
  const input = `url = ${JSON.stringify(new URL(url).href)}\n`;
  const { ok, said } = await run(["curl", "-fsSL", ...limits, "-o", file, "--config", "-"], { input });
  return ok ? undefined : said;
}

async function withNode(url: string, file: string): Promise<string | undefined> {
  try {
    const response = await fetchWithLogin(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) });
    if (!response.ok || !response.body) return `HTTP status ${response.status}`;
    await pipeline(response.body, createWriteStream(file));
    return undefined;
  } catch (error) {
    return `${rootMessage(error)}. A proxy is used only where curl is installed.`;
  }
}
