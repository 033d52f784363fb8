// Gathers the settings that only the client can see. The server parses them, which keeps this light.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { expandHome } from "../base/files.ts";
import { failure } from "../protocol/failure.ts";
import type { ConfigSubmission, SourceText } from "../protocol/submission.ts";
import { readSourceFileIfExists } from "../task/text.ts";

type Environment = Record<string, string | undefined>;

/** `flags` holds the value of each `--config`. */
export function collectConfig(flags: string[], env: Environment, cwd: string): ConfigSubmission {
  const locate = (path: string) => resolve(cwd, expandHome(path, env.HOME));
  const namedBy = (variable: string) => {
    const path = env[variable];
    return path ? readNamedFile(locate(path), variable) : undefined;
  };
  const sole = namedBy("SKYPILOT_CONFIG");
  const user = sole ?? namedBy("SKYPILOT_GLOBAL_CONFIG");
  const project = sole
    ? undefined
    : (namedBy("SKYPILOT_PROJECT_CONFIG") ?? readSourceFileIfExists(locate(".sky.yaml")));
  const catalog = collectCatalog(env, cwd);
  return { ...(user && { user }), ...(project && { project }), ...catalog, ...fromFlags(flags, locate) };
}

export function collectCatalog(env: Environment, cwd: string): Pick<ConfigSubmission, "catalog_dir"> {
  const folder = env.ALOFT_CATALOG_DIR;
  return folder ? { catalog_dir: resolve(cwd, expandHome(folder, env.HOME)) } : {};
}

function fromFlags(flags: string[], locate: (path: string) => string): ConfigSubmission {
  if (flags.length === 0) return {};
  const path = flags.find((flag) => !flag.includes("=") || existsSync(locate(flag)));
  if (path === undefined) return { assignments: flags };
  if (flags.length === 1) return { file: readNamedFile(locate(path), "--config") };
  throw failure("invalid_request", "--config takes either one file or any number of KEY=VALUE pairs.", {
    code: "invalid_config",
    next: "Give the file alone, or write each setting as in `--config provision.ssh_timeout=30`.",
  });
}

function readNamedFile(path: string, namedBy: string): SourceText {
  const source = readSourceFileIfExists(path);
  if (source) return source;
  throw failure("invalid_request", `${namedBy} names ${path}, which does not exist.`, {
    code: "invalid_config",
    next:
      namedBy === "--config"
        ? "Give the path of a file, or KEY=VALUE."
        : "Correct the variable, or unset it.",
  });
}
