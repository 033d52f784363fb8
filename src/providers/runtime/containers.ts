// From a task's `image_id`, its registry login and `docker.run_options`, to the order for a node's container. Pure.
import type { ContainerOrder } from "../../agent/container/order.ts";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import type { Resources, Task } from "../../task/types.ts";
import type { Allocation } from "../provider.ts";

const PREFIX = "docker:";
/** Docker's grammar, loosely: `[REGISTRY/]NAME[:TAG][@DIGEST]`, with no capitals in the name. */
const REFERENCE = /^([A-Za-z0-9][\w.-]*(:\d+)?\/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@\w+:[0-9a-f]+)?$/;

export type RegistryLogin = NonNullable<ContainerOrder["login"]>;
type Placed = Pick<Allocation, "resources"> & { offer: Pick<Allocation["offer"], "region"> };

export function containerImageOf({ resources, offer }: Placed): string | undefined {
  const regional = resources?.image?.byRegion?.[offer.region ?? ""];
  return (
    resources?.image?.docker ?? (regional?.startsWith(PREFIX) ? regional.slice(PREFIX.length) : undefined)
  );
}

/** What the machine itself boots, if the task says. */
export function machineImageOf({ resources, offer }: Placed): string | undefined {
  const named = resources?.image?.byRegion?.[offer.region ?? ""] ?? resources?.image?.id ?? undefined;
  return named?.startsWith(PREFIX) ? undefined : named;
}

export function machineImagesOf({ image }: Resources): string[] {
  const named = [...(image?.id ? [image.id] : []), ...Object.values(image?.byRegion ?? {})];
  return named.filter((name) => !name.startsWith(PREFIX));
}

/** Throws what can be told to be wrong without a machine. */
export function admitContainer(resources: Resources, config: Config, usesDocker: boolean): void {
  const regions = [null, ...Object.keys(resources.image?.byRegion ?? {})];
  const images = regions.flatMap((region) => containerImageOf({ resources, offer: { region } }) ?? []);
  const malformed = images.find((image) => !REFERENCE.test(image));
  if (malformed !== undefined) {
    throw failure(
      "invalid_request",
      `\`${malformed}\` in \`image_id\` is not the name of a container image.`,
      {
        next: "Write docker:NAME:TAG or docker:REGISTRY/NAME:TAG, with the name in lower case.",
      },
    );
  }
  if (images.length > 0 && usesDocker) runOptionsOf(config);
}

export function registryLoginOf({ envs, secrets }: Pick<Task, "envs" | "secrets">): RegistryLogin | null {
  const variables = { ...envs, ...secrets };
  const { SKYPILOT_DOCKER_USERNAME: username = "", SKYPILOT_DOCKER_PASSWORD: password = "" } = variables;
  const server = (variables.SKYPILOT_DOCKER_SERVER ?? "").replace(/^https?:\/\/|(\/v[12])?\/*$/g, "");
  return server || password ? { server: server || "docker.io", username, password } : null;
}

/** Undefined if the allocation has no container image. */
export function containerOrder(
  allocation: Allocation,
  config: Config,
  login: RegistryLogin | null,
): ContainerOrder | undefined {
  const image = containerImageOf(allocation);
  if (!image) return undefined;
  return {
    image: login && !splitRegistry(image).registry ? `${login.server}/${image}` : image,
    runOptions: runOptionsOf(config),
    // The server may come with a project's path, and a login is for the host.
    login: login && { ...login, server: login.server.replace(/\/.*/, "") },
    labels: { "aloft-installation": allocation.installation, "aloft-cluster": allocation.clusterName },
  };
}

export function splitRegistry(image: string): { registry: string | undefined; path: string } {
  const [, registry, path = image] = /^([^/]*[.:][^/]*|localhost)\/(.*)$/.exec(image) ?? [];
  return { registry, path };
}

/** What Aloft sets itself: the values that mean the same and are let through, and why no other can be. */
const OWN_FLAGS: Record<string, { same: string[]; because: string }> = {
  "--network": { same: ["host"], because: "nodes reach each other on the machine's network" },
  "--gpus": { same: ["all"], because: "the container gets the GPUs that `accelerators` asks for" },
  "--user": { same: ["0", "0:0", "root"], because: "the container runs as root" },
  "--userns": { same: ["host"], because: "the machine's network needs its user namespace" },
  "--restart": { same: ["no"], because: "Aloft starts the container itself" },
  "--name": { same: [], because: "Aloft finds the container by its own name" },
  "--entrypoint": { same: [], because: "the container runs the task's `setup` and `run`" },
  "--rm": { same: [], because: "a stop would destroy the node's files" },
};
const ALIASES: Record<string, string> = { "--net": "--network", "-u": "--user" };

export function runOptionsOf({ docker }: Pick<Config, "docker">): string[] {
  const words = [docker?.run_options ?? []].flat().flatMap(splitWords);
  const kept: string[] = [];
  for (let word = words.shift(); word !== undefined; word = words.shift()) {
    const [, typed = "", attached] = /^([^=]*)(?:=(.*))?$/s.exec(word) ?? [];
    const own = typed.startsWith("-") ? OWN_FLAGS[ALIASES[typed] ?? typed] : undefined;
    if (own && !own.same.includes(attached ?? words.shift() ?? ""))
      throw badOption(
        `cannot have \`${typed}\`${own.same.length > 0 ? " with that value" : ""}, since ${own.because}`,
        "Leave it out.",
      );
    // Docker would take such a word for the image.
    if (!word.startsWith("-") && !/^-[^=]*$/.test(kept.at(-1) ?? ""))
      throw badOption("has a word that belongs to no flag", "Put a value that has spaces in quotes.");
    if (!own) kept.push(word);
  }
  return kept;
}

/** As a shell splits them, with nothing expanded. */
function splitWords(text: string): string[] {
  const piece = /'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)|([^\s'"\\]+)/gs;
  const word = new RegExp(`(?:${piece.source})+`, "gs");
  if (text.replace(word, "").trim()) throw badOption("has a quote that is not closed", "Close it.");
  const unquote = (_piece: string, single?: string, double?: string, escaped?: string, bare?: string) => {
    if (/\$[\w{(]|`/.test(double?.replace(/\\./gs, "") ?? bare ?? ""))
      throw badOption(
        "uses a shell's expansion, and no shell reads it",
        "Write the value out, or put it in single quotes.",
      );
    return single ?? double?.replace(/\\(["\\$`])/g, "$1") ?? escaped ?? bare ?? "";
  };
  return (text.match(word) ?? []).map((found) => found.replace(piece, unquote));
}

function badOption(problem: string, next: string) {
  return failure("invalid_request", `\`docker.run_options\` ${problem}.`, { next });
}
