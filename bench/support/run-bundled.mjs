// Node.js 20 cannot load TypeScript, so a benchmark and the code that it imports are bundled in memory.
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

export async function runBundled(entry, name) {
  const { outputFiles } = await build({
    entryPoints: [fileURLToPath(entry)],
    bundle: true,
    platform: "node",
    format: "esm",
    write: false,
    // Dependencies in CommonJS ask for Node's own modules.
    banner: {
      js: `const require = (await import("node:module")).createRequire(${JSON.stringify(entry.href)});`,
    },
  });
  const source = `${outputFiles[0].text}\n//# sourceURL=${name}.js`;
  await import(`data:text/javascript,${encodeURIComponent(source)}`);
}
