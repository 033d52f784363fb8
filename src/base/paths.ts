import { realpathSync } from "node:fs";
import { basename, dirname, join } from "node:path";

/** Both are absolute and normalized. A folder is within itself. */
export function isWithin(path: string, folder: string): boolean {
  return path === folder || folder === "/" || path.startsWith(`${folder}/`);
}

/** Resolves symbolic links in as much of the path as can be seen. */
export function followLinks(path: string): string {
  try {
    return realpathSync(path);
  } catch {
    return join(followLinks(dirname(path)), basename(path));
  }
}
