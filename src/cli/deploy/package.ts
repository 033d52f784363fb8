// This very build, made ready to run on another machine that has only Node.js.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import { rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { errorCode, errorMessage, ifExists } from "../../base/errors.ts";
import { writeAtomically } from "../../base/files.ts";
import { homeLayout } from "../../base/home.ts";
import { failure } from "../../protocol/failure.ts";

const OWN_FILES = ["bin", "dist", "package.json"];
const LIBSQL_NEEDS = ["@neon-rs/load", "detect-libc"];
const FETCH_TIMEOUT_MS = 180_000;
const run = promisify(execFile);

export class Packager {
  readonly #root: string;
  readonly #home: string;

  /** `root` is the folder that Aloft is installed in. */
  constructor(root: string, home: string) {
    this.#root = root;
    this.#home = home;
  }

  /** A gzipped tar for `target`, such as `linux-x64-gnu`. */
  pack(target: string): Promise<Buffer> {
    return inScratch(async (folder) => {
      const copy = (from: string, to: string) => cpSync(from, join(folder, to), { recursive: true });
      const libsql = this.#libsql();
      for (const name of OWN_FILES) copy(join(this.#root, name), name);
      // Of what is installed inside it, only the one binding is wanted.
      for (const name of readdirSync(libsql).filter((entry) => entry !== "node_modules")) {
        copy(join(libsql, name), join("node_modules", "libsql", name));
      }
      for (const name of LIBSQL_NEEDS) copy(required(name, libsql), join("node_modules", name));

      const binding = await this.binding(target);
      const place = join("node_modules", "@libsql", target);
      if ("folder" in binding) copy(binding.folder, place);
      else {
        mkdirSync(join(folder, place), { recursive: true });
        await run("tar", ["-xzf", binding.tarball, "--strip-components=1", "-C", join(folder, place)]);
      }
      // The variable keeps macOS's tar from adding a file for each file's attributes.
      const env = { ...process.env, COPYFILE_DISABLE: "1" };
      const options = { env, encoding: "buffer", maxBuffer: 2 ** 30 } as const;
      return (await run("tar", ["-czf", "-", "-C", folder, "."], options)).stdout;
    });
  }

  /** libsql's native code: the installed copy, or else the package that this build's lock file vouches for. */
  async binding(target: string): Promise<{ folder: string } | { tarball: string }> {
    const name = `@libsql/${target}`;
    const folder = installed(name, this.#libsql());
    if (folder) return { folder };
    const pins = JSON.parse(readFileSync(join(this.#root, "dist", "bindings.json"), "utf8"));
    const pin: { version: string; integrity: string } | undefined = pins[name];
    if (!pin) {
      throw failure("unsupported", `Aloft's server cannot run on ${target}: libsql has no build for it.`, {
        next: "Deploy to a Linux machine with x64 or arm64.",
      });
    }
    const tarball = join(homeLayout(this.#home).cache, `libsql-${target}-${pin.version}.tgz`);
    const isGenuine = (bytes?: Buffer) =>
      bytes && `sha512-${createHash("sha512").update(bytes).digest("base64")}` === pin.integrity;
    if (isGenuine(ifExists(() => readFileSync(tarball)))) return { tarball };

    const wanted = `${name}@${pin.version}`;
    const bytes = await fetchPackage(wanted);
    if (!isGenuine(bytes)) {
      throw failure("system", `The ${wanted} that npm fetched is not the one that Aloft was built with.`, {
        detail: `Its checksum is not ${pin.integrity}.`,
        next: "It was not used. Check the registry that `npm config get registry` names.",
      });
    }
    mkdirSync(dirname(tarball), { recursive: true });
    writeAtomically(tarball, bytes);
    return { tarball };
  }

  #libsql(): string {
    return required("libsql", this.#root);
  }
}

function installed(name: string, from: string): string | undefined {
  const places = createRequire(join(from, "package.json")).resolve.paths(name) ?? [];
  const found = places.map((place) => join(place, name)).find((folder) => existsSync(folder));
  return found && realpathSync(found);
}

function required(name: string, from: string): string {
  const folder = installed(name, from);
  if (folder) return folder;
  throw failure("system", `This installation of Aloft lacks ${name}.`, { next: "Install Aloft again." });
}

/** npm knows the user's registry, proxy and login. */
function fetchPackage(wanted: string): Promise<Buffer> {
  return inScratch(async (folder) => {
    try {
      await run("npm", ["pack", "--ignore-scripts", wanted], { cwd: folder, timeout: FETCH_TIMEOUT_MS });
      return readFileSync(join(folder, readdirSync(folder)[0] ?? ""));
    } catch (error) {
      throw failure("system", `The server's machine needs ${wanted}, which could not be fetched.`, {
        detail: errorCode(error) === "ENOENT" ? "There is no `npm` on this machine." : errorMessage(error),
        next: `Make \`npm pack ${wanted}\` work here, or deploy from a machine of the same kind as the server's.`,
      });
    }
  });
}

async function inScratch<T>(work: (folder: string) => Promise<T>): Promise<T> {
  const folder = mkdtempSync(join(tmpdir(), "aloft-deploy-"));
  return work(folder).finally(() => rm(folder, { recursive: true, force: true }));
}
