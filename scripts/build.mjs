// Bundles the four programs into dist/, as CommonJS because it starts faster than modules.
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));
const dist = join(root, "dist");
const PROGRAMS = ["cli", "server", "agent", "balancer"];

const RARELY_USED = [
  "base/proxied-fetch.ts",
  "base/websocket-stream.ts",
  "cli/deploy/deploy-command.ts",
  "cli/task-format.ts",
  "cli/team-aliases.ts",
  "client/remote-link.ts",
  "client/uploader.ts",
];

/** Each of these becomes a file of its own, which a program reads only when it calls `import()` for it. */
const BUNDLES = new Map([
  ...RARELY_USED.map((file) => [join(root, "src", file), basename(file, ".ts")]),
  ...bundlesIn("providers", "bundle.ts", "provider"),
  ...bundlesIn("providers", "login-bundle.ts", "login"),
  ...bundlesIn("storage", "bundle.ts", "store"),
  ...bundlesIn("state", "bundle.ts", "database"),
]);

function bundlesIn(layer, fileName, kind) {
  return readdirSync(join(root, "src", layer))
    .map((folder) => [join(root, "src", layer, folder, fileName), `${kind}-${folder}`])
    .filter(([file]) => existsSync(file));
}

/** Keeps what most commands never use out of the CLI's start-up. */
const quickStart = {
  name: "quick-start",
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^\..*\.ts$/ }, ({ kind, path, resolveDir }) => {
      const name = kind === "dynamic-import" && BUNDLES.get(join(resolveDir, path));
      return name ? { path: `./${name}.cjs`, external: true } : undefined;
    });
    // commander loads child_process for a feature that Aloft does not use.
    onResolve({ filter: /^node:child_process$/ }, ({ path, importer }) =>
      importer.includes("/node_modules/commander/") ? { path, namespace: "lazy" } : undefined,
    );
    onLoad({ filter: /./, namespace: "lazy" }, ({ path }) => ({
      contents: `module.exports = new Proxy({}, { get: (_, name) => require("${path}")[name] });`,
    }));
  },
};

/** A file of Azure's SDK wants its own URL, which CommonJS lacks. It reads nothing from there, so any will do. */
const ownUrl = {
  name: "own-url",
  setup({ onLoad }) {
    onLoad({ filter: /@azure\/storage-common\/.*\/crc64\.js$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replaceAll("import.meta.url", '"file:///crc64.js"'),
    }));
  },
};

function fingerprintSources() {
  const hash = createHash("sha256");
  const sources = readdirSync(join(root, "src"), { recursive: true })
    .filter((name) => /\.(tsx?|css|html|svg)$/.test(name))
    .map((name) => join("src", name));
  for (const name of [...sources.sort(), "package.json", "docs/openapi.json", "scripts/build.mjs"]) {
    hash.update(name).update(readFileSync(join(root, name)));
  }
  return hash.digest("hex").slice(0, 12);
}

/** A running server may read dist/ at any moment, so a file is never seen half written. */
function replace(name, content) {
  const temporary = join(dist, `.${name}.${process.pid}`);
  writeFileSync(temporary, content);
  renameSync(temporary, join(dist, name));
}

function licencesOf(inputs) {
  const folders = new Set(inputs.map((path) => /^(.*node_modules\/(@[^/]+\/)?[^/]+)\//.exec(path)?.[1]));
  folders.delete(undefined);
  const notices = [...folders].sort().map((folder) => {
    const { name, license } = JSON.parse(readFileSync(join(root, folder, "package.json"), "utf8"));
    const file = readdirSync(join(root, folder)).find((entry) => /^licen[cs]e/i.test(entry));
    return `## ${name}\n\n${file ? readFileSync(join(root, folder, file), "utf8") : license}`;
  });
  return notices.join("\n\n");
}

/** `api deploy` fetches libsql's binding for another platform, and checks it against these. */
function pinnedBindings() {
  const { packages } = JSON.parse(readFileSync(join(root, "package-lock.json"), "utf8"));
  const bindings = Object.entries(packages).filter(([path]) => path.startsWith("node_modules/@libsql/"));
  const pinOf = ([path, { version, integrity }]) => [
    path.replace("node_modules/", ""),
    { version, integrity },
  ];
  return Object.fromEntries(bindings.map(pinOf));
}

/** For browsers. The page and its icon are copied as they are. */
function buildDashboard() {
  return build({
    absWorkingDir: root,
    entryPoints: ["main.tsx", "index.html", "icon.svg"].map((file) => ({
      in: `src/dashboard/${file}`,
      out: "dashboard",
    })),
    loader: { ".html": "copy", ".svg": "copy" },
    outdir: dist,
    bundle: true,
    target: ["chrome123", "firefox124", "safari17.5"],
    minify: true,
    metafile: true,
    write: false,
  });
}

const id = fingerprintSources();
const stampFile = join(dist, "build.json");
const isCurrent = existsSync(stampFile) && JSON.parse(readFileSync(stampFile, "utf8")).id === id;

if (!isCurrent) {
  const { version } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const stamp = { version, id, builtAt: Date.now() };
  const { outputFiles, metafile } = await build({
    absWorkingDir: root,
    entryPoints: {
      ...Object.fromEntries(PROGRAMS.map((program) => [program, `src/${program}/main.ts`])),
      sdk: "src/sdk/index.ts",
      ...Object.fromEntries([...BUNDLES].map(([file, name]) => [name, file])),
    },
    outdir: dist,
    outExtension: { ".js": ".cjs" },
    bundle: true,
    platform: "node",
    format: "cjs",
    target: "node20",
    // A real import() would start Node's module loader, which takes longer than most commands do.
    supported: { "dynamic-import": false },
    plugins: [quickStart, ownUrl],
    minifyWhitespace: true,
    minifySyntax: true,
    lineLimit: 200,
    // libsql is native. The others are optional add-ons of ssh2 and pg, which work without them.
    external: ["libsql", "cpu-features", "pg-native", "*.node"],
    define: {
      ALOFT_BUILD: JSON.stringify(stamp),
      // It is about later versions of the SDK, which a user cannot get. As a variable, it would pass to their jobs.
      "process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED": '"true"',
    },
    metafile: true,
    write: false,
  });
  mkdirSync(dist, { recursive: true });
  const dashboard = await buildDashboard();
  for (const file of [...outputFiles, ...dashboard.outputFiles])
    replace(file.path.slice(dist.length + 1), file.contents);
  const inputs = Object.keys({ ...metafile.inputs, ...dashboard.metafile.inputs });
  replace("third-party-licences.md", licencesOf(inputs));
  replace("sdk.mjs", 'import sdk from "./sdk.cjs";\nexport const { Aloft, AloftError } = sdk;\n');
  replace("openapi.json", readFileSync(join(root, "docs/openapi.json")));
  replace("bindings.json", JSON.stringify(pinnedBindings()));
  replace("build.json", JSON.stringify(stamp));
}
