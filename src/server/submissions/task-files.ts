// Where a submitted task's files are. A remote caller's paths are on another machine: here each is swapped for
// what they uploaded, before anything can open it.
import { lstatSync } from "node:fs";
import { takeSnapshot } from "../../clusters/snapshot.ts";
import type { ExecBody } from "../../protocol/api.ts";
import { failure } from "../../protocol/failure.ts";
import type { Work } from "../../state/records.ts";
import {
  assertUsable,
  bucketSources,
  mountSource,
  type Source,
  withWorkdirOnly,
  workdirSource,
} from "../../task/sources.ts";
import type { StorageMount, Task } from "../../task/types.ts";
import type { Holder } from "../uploads/area.ts";
import type { Visit } from "../visit.ts";

/** Nothing can exist below a device. */
const NOWHERE = "/dev/null/not-uploaded";

/** For what only plans, and so needs no upload. */
export function forPlanning({ caller }: Visit, task: Task): Task {
  return caller.isRemote ? relocated(task, () => NOWHERE) : task;
}

/** A remote caller's uploads are kept for as long as `holder` lasts. */
export function workOf({ caller, uploads }: Visit, task: Task, body: ExecBody, holder: Holder): Work {
  if (!caller.isRemote) {
    const git = { token: body.git?.token, sshKeyPath: body.git?.ssh_key_path };
    return { task, git: task.workdir?.kind === "git" ? git : {} };
  }
  const uploadOf = ({ use, source, title }: Source) => {
    const upload = body.task.uploads?.find((one) => one.use === use && one.source === source);
    if (upload) return upload;
    throw failure("invalid_request", `${title} was not uploaded.`, {
      code: "not_uploaded",
      next: "A remote server reads no path of its own for a task. Aloft's CLI and SDK upload the files.",
    });
  };
  const copyOf = (source: Source) => {
    const path = uploads.of(caller.user).hold(uploadOf(source).id, holder);
    if (!path) {
      throw failure("invalid_request", `${source.title} is not among your uploads on the server.`, {
        code: "upload_missing",
        next: "Run the command again.",
      });
    }
    assertUsable(source, lstatSync(path).isDirectory() ? "folder" : "file");
    return path;
  };
  const origin = task.workdir && uploadOf(workdirSource(task.workdir));
  const isCheckout = task.workdir?.kind === "git";
  const snapshot = {
    envs: isCheckout ? { ...origin?.envs } : {},
    commit: origin?.commit ?? null,
    isCheckout,
  };
  return { task: relocated(task, copyOf), git: {}, snapshot };
}

export function execWorkOf(visit: Visit, task: Task, body: ExecBody): Work {
  const used = visit.caller.isRemote ? withWorkdirOnly(task) : task;
  return workOf(visit, used, body, { requestId: body.request_id });
}

/** Uploads never change, so only the files of the server's own machine are copied. */
export async function freeze(
  { home }: Visit,
  work: Work,
  folder: string,
  signal: AbortSignal,
  withheld?: string[],
): Promise<{ work: Work; warnings: string[] }> {
  return work.snapshot ? { work, warnings: [] } : takeSnapshot(work, home, folder, signal, withheld);
}

function relocated(task: Task, copyOf: (source: Source) => string): Task {
  const relocate = (mount: StorageMount): StorageMount => {
    const sources = bucketSources(mount);
    const paths = sources.map(copyOf);
    const [path] = paths;
    if (path === undefined) return mount;
    const uploadedFrom = sources.map(({ source }) => source);
    const place =
      mount.source?.kind === "folder" ? { kind: "folder" as const, path } : { kind: "paths" as const, paths };
    return { ...mount, source: { ...place, uploadedFrom } };
  };
  return {
    ...task,
    workdir: task.workdir && { kind: "folder", path: copyOf(workdirSource(task.workdir)) },
    fileMounts: task.fileMounts.map((mount) =>
      mount.kind === "local" ? { ...mount, source: copyOf(mountSource(mount)) } : mount,
    ),
    storageMounts: task.storageMounts.map(relocate),
  };
}
