import { resolve } from "node:path";
import { expandHome } from "../base/files.ts";
import type { ExecBody } from "../protocol/api.ts";

/** What the caller's environment offers for cloning a git workdir. */
export function gitLogin({
  GIT_TOKEN: token,
  GIT_SSH_KEY_PATH: keyPath,
}: NodeJS.ProcessEnv): ExecBody["git"] {
  return { token: token || undefined, ssh_key_path: keyPath ? resolve(expandHome(keyPath)) : undefined };
}
