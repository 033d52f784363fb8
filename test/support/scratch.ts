import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";

/** A folder that is removed when the current test ends, filled with `{ "a/b.txt": "text" }`. */
export function scratch(files = {}) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "aloft-test-")));
  onTestFinished(() => removeFolder(folder));
  writeFiles(folder, files);
  return folder;
}

/** Even while a process writes there. Node's own retries do not look for new files. */
export function removeFolder(folder, triesLeft = 20) {
  try {
    rmSync(folder, { recursive: true, force: true });
  } catch (error) {
    if (error.code !== "ENOTEMPTY" || triesLeft === 0) throw error;
    removeFolder(folder, triesLeft - 1);
  }
}

export function writeFiles(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
}
