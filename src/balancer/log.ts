import { fileSize } from "../base/growing-file.ts";
import { rotate } from "../base/rotating-log.ts";
import { MAX_LOG_BYTES } from "./limits.ts";

/** Goes to the balancer's log file. Nothing of a request belongs there, as any part may be a secret. */
export function log(message: string): void {
  console.error("%s %s", new Date().toISOString(), message);
}

export function rotateLog(file: string): void {
  try {
    if (fileSize(file) > MAX_LOG_BYTES) rotate(file, 1);
  } catch {
    // Serving matters more, and saying so would only add to the file.
  }
}
