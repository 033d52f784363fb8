// Finding a program as a shell would.
import { accessSync, constants } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";

export function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** Every program of that name in `firstFolders`, and then on the PATH. A relative folder is passed over. */
export function findPrograms(name: string, firstFolders: string[] = []): string[] {
  const folders = [...firstFolders, ...(process.env.PATH ?? "").split(delimiter).filter(isAbsolute)];
  return folders.map((folder) => join(folder, name)).filter(isExecutable);
}

export function findProgram(name: string, firstFolders?: string[]): string | undefined {
  return findPrograms(name, firstFolders)[0];
}
