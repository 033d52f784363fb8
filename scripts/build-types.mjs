// Writes the SDK's declarations to dist/types. Only a package needs them, so the ordinary build leaves this out.
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const types = join(root, "dist", "types");
const emitted = mkdtempSync(join(tmpdir(), "aloft-types-"));
const RELATIVE_IMPORT = /"(\.\.?\/[^"]+)\.ts"/g;
const copied = new Set();

/** The compiler declares all that the SDK is made of. Only what its exports lead to is kept. */
function copyWithImports(module) {
  if (copied.has(module)) return;
  copied.add(module);
  const text = readFileSync(join(emitted, `${module}.d.ts`), "utf8");
  mkdirSync(dirname(join(types, module)), { recursive: true });
  writeFileSync(join(types, `${module}.d.ts`), text.replace(RELATIVE_IMPORT, '"$1.js"'));
  for (const [, imported] of text.matchAll(RELATIVE_IMPORT)) copyWithImports(join(dirname(module), imported));
}

try {
  const compiler = join(root, "node_modules", "typescript", "bin", "tsc");
  execFileSync(process.execPath, [compiler, "-p", join(root, "src", "sdk"), "--outDir", emitted], {
    stdio: ["ignore", 2, 2],
  });
  rmSync(types, { recursive: true, force: true });
  copyWithImports("sdk/index");
  // Like the code, they are CommonJS, which the module passes on. So `import` and `require` give the same classes.
  writeFileSync(join(types, "package.json"), '{ "type": "commonjs" }\n');
  writeFileSync(join(types, "index.d.mts"), 'export * from "./sdk/index.js";\n');
} finally {
  rmSync(emitted, { recursive: true, force: true });
}
