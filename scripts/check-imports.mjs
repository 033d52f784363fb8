// Imports point down the layers of docs/architecture.md only.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";

const LAYERS = [
  ["cli", "dashboard", "sdk"],
  ["client"],
  ["server"],
  ["jobs", "serve", "volumes", "buckets"],
  ["balancer"],
  ["clusters"],
  ["planner", "state", "storage"],
  ["providers"],
  ["agent", "catalog"],
  ["sync", "transport"],
  ["config"],
  ["task"],
  ["protocol"],
  ["base"],
];
/** What people see, and the SDK, reach the server over its API and never by import. */
const CLIENT_SIDE = ["sdk", "cli", "client"];
const SHARED_WITH_CLIENTS = [...CLIENT_SIDE, "sync", "config", "task", "protocol", "base"];
const SHARED_WITH_BROWSERS = ["dashboard", "protocol", "base"];
const SHARED_BY_PROVIDERS = ["runtime", "pricing", "vm"];
const REGISTRY = join("providers", "registry.ts");

const source = resolve(process.argv[2] ?? fileURLToPath(new URL("../src", import.meta.url)));
const depthOf = (folder) => LAYERS.findIndex((layer) => layer.includes(folder));

/** `providers/ssh/x.ts` belongs to a provider; `providers/provider.ts` and a few folders are shared. */
function providerOf(file) {
  const parts = file.split(sep);
  return parts[0] === "providers" && parts.length > 2 && !SHARED_BY_PROVIDERS.includes(parts[1])
    ? parts[1]
    : undefined;
}

function violation(file, target) {
  const [from] = file.split(sep);
  const [to] = target.split(sep);
  if (depthOf(from) < 0 || depthOf(to) < 0) return "a folder that is in no layer";
  if (from !== to && depthOf(to) <= depthOf(from)) return "imports point down only";
  if (CLIENT_SIDE.includes(from) && !SHARED_WITH_CLIENTS.includes(to)) return "clients use the API";
  if (from === "dashboard" && !SHARED_WITH_BROWSERS.includes(to)) return "the dashboard uses the API";
  if (providerOf(target) && providerOf(target) !== providerOf(file) && file !== REGISTRY) {
    return "only the registry names a provider";
  }
  return undefined;
}

for (const file of readdirSync(source, { recursive: true }).filter((name) => /\.tsx?$/.test(name))) {
  const text = readFileSync(join(source, file), "utf8");
  for (const [, specifier] of text.matchAll(/(?:from|import)\s*\(?\s*"(\.[^"]+)"/g)) {
    const target = relative(source, join(source, dirname(file), specifier));
    const problem = violation(file, target);
    if (problem) {
      console.error(`src/${file} imports src/${target}: ${problem}`);
      process.exitCode = 1;
    }
  }
}
