// What a task takes from its author's machine. A client uploads by this list, and the server checks by it.
import { failure } from "../protocol/failure.ts";
import type { UploadedSource } from "../protocol/submission.ts";
import type { FileMount, StorageMount, Task, Workdir } from "./types.ts";

export interface Source extends Pick<UploadedSource, "use" | "source"> {
  /** How a message begins that is about it. */
  title: string;
  mustBeFolder: boolean;
}

export type Found = "folder" | "file" | "nothing";

export function sourcesOf(task: Task): Source[] {
  return [
    ...(task.workdir ? [workdirSource(task.workdir)] : []),
    ...task.fileMounts.filter(({ kind }) => kind === "local").map(mountSource),
    ...task.storageMounts.flatMap(bucketSources),
  ];
}

/** The task as `exec` sees it, which copies the workdir alone. */
export function withWorkdirOnly(task: Task): Task {
  const storageMounts = task.storageMounts.map((mount) =>
    mount.source?.kind === "url" ? mount : { ...mount, source: null },
  );
  return { ...task, fileMounts: task.fileMounts.filter(({ kind }) => kind === "url"), storageMounts };
}

export function workdirSource(workdir: Workdir): Source {
  if (workdir.kind === "git") {
    const source = workdir.ref === null ? workdir.url : `${workdir.url} ${workdir.ref}`;
    // The URL may hold a login.
    return { use: "git", source, title: "The workdir's repository", mustBeFolder: true };
  }
  return { use: "workdir", source: workdir.path, title: `The workdir ${workdir.path}`, mustBeFolder: true };
}

export function mountSource({ source, destination, writtenAs }: FileMount): Source {
  const title = `The source of the file mount ${writtenAs ?? destination}, ${source},`;
  return { use: "mount", source, title, mustBeFolder: false };
}

export function bucketSources({ source }: StorageMount): Source[] {
  if (!source || source.kind === "url") return [];
  return (source.kind === "folder" ? [source.path] : source.paths).map((path) => ({
    use: "bucket",
    source: path,
    title: `The storage's source ${JSON.stringify(path)}`,
    mustBeFolder: source.kind === "folder",
  }));
}

export function assertUsable({ use, title, mustBeFolder }: Source, found: Found): void {
  if (found === "folder" || (found === "file" && !mustBeFolder)) return;
  const next =
    use === "bucket" && found === "file"
      ? "Give a single file in a list: `source: [PATH]`."
      : "Relative paths start from the folder that you run `aloft` in, not from the task file's.";
  const problem = found === "nothing" ? "does not exist" : "is not a folder";
  throw failure("invalid_request", `${title} ${problem}.`, { next });
}
