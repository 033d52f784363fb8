// The workdir, copies, buckets and volumes of a task. Paths are resolved here, and never opened.
import { basename, posix, resolve } from "node:path";
import { expandHome } from "../../base/files.ts";
import type { TaskSubmission } from "../../protocol/submission.ts";
import { BUCKET_URLS, isUrl, storeOf } from "../clouds.ts";
import type { Field } from "../document/field.ts";
import type { StorageFields, VolumeFields } from "../schema/mounts.ts";
import type { TaskFields } from "../schema/task.ts";
import type { FileMount, StorageMount, StorageSource, VolumeMount, Workdir } from "../types.ts";
import { type Flags, flagField } from "./flags.ts";

type Destination = Pick<FileMount, "destination" | "writtenAs">;

/** Where the task's author stands. */
export type PathBase = Pick<TaskSubmission, "cwd" | "home">;

export function localPath(path: string, { cwd, home }: PathBase): string {
  return resolve(cwd, expandHome(path, home));
}

export function buildWorkdir(
  typed: TaskFields["workdir"],
  at: Field,
  flags: Flags,
  base: PathBase,
): Workdir | null {
  const { workdir: folderFlag, git_url: urlFlag } = flags.overrides;
  const folderAt = flagField("--workdir", folderFlag, at.report);
  const repository = typeof typed === "object" ? typed : undefined;
  const url = flags.gitUrl ?? repository?.url;
  if (repository && folderAt.isSet)
    folderAt.warn("This has no effect, since the task's workdir is a git repository.");
  if (url !== undefined) return { kind: "git", url, ref: flags.gitRef ?? repository?.ref ?? null };
  if (flags.gitRef !== undefined && urlFlag === undefined && at.node?.kind !== "map") {
    at.report.error(
      { flag: "--git-ref" },
      "",
      "This needs --git-url, or a git repository as the task's workdir.",
    );
  }
  const path = folderFlag ?? typed;
  if (typeof path !== "string") return null;
  if (isUrl(path) || path === "") {
    const advice = "A git repository goes in workdir.url or --git-url.";
    (folderAt.isSet ? folderAt : at).reject("a local folder", advice);
  }
  return { kind: "folder", path: localPath(path, base) };
}

export function buildMounts(
  typed: TaskFields["file_mounts"],
  at: Field,
  hasWorkdir: boolean,
  base: PathBase,
) {
  const fileMounts: FileMount[] = [];
  const storageMounts: StorageMount[] = [];
  for (const [key, value] of Object.entries(typed ?? {})) {
    const entryAt = at.get(key);
    const destination = toDestination(key, entryAt, hasWorkdir);
    if (typeof value === "string") {
      if (key.endsWith("/")) entryAt.error("The destination of a copy cannot end in /. Remove it.");
      fileMounts.push({ ...destination, ...toCopySource(value, entryAt, base) });
    } else {
      storageMounts.push({ ...destination, ...toStorage(value, entryAt, base) });
    }
  }
  return { fileMounts, storageMounts };
}

function toDestination(written: string, at: Field, hasWorkdir: boolean): Destination {
  if (written === "" || isUrl(written) || /^~[^/]/.test(written)) {
    at.error(
      "The key must be a path on the node: absolute, relative, or starting with ~/. The source is the value.",
    );
  }
  if (hasWorkdir && /^~\/sky_workdir\/?$/.test(written)) {
    at.error("The workdir is put here already. Choose another destination, or remove workdir.");
  }
  const isRelative = !/^[/~]/.test(written);
  const placed = isRelative ? `~/${posix.normalize(`sky_workdir/${written}`)}` : written;
  const trimmed = placed.length > 1 && placed.endsWith("/") ? placed.slice(0, -1) : placed;
  const destination = trimmed === "~" ? "~/" : trimmed;
  return destination === written ? { destination } : { destination, writtenAs: written };
}

function toCopySource(source: string, at: Field, base: PathBase): Pick<FileMount, "source" | "kind"> {
  if (source.endsWith("/"))
    at.reject("a source that does not end in /", "A folder's contents are copied either way.");
  if (!isUrl(source)) return { kind: "local", source: localPath(source, base) };
  if (!storeOf(source)) at.reject(`a local path or ${BUCKET_URLS}`, "Download other URLs in setup.");
  return { kind: "url", source };
}

function toStorage(fields: StorageFields, at: Field, base: PathBase): Omit<StorageMount, keyof Destination> {
  const source = toStorageSource(fields.source, at.get("source"), base);
  const { mount, mount_cached: cached, ...disk } = fields.config ?? {};
  const { read_only: isCacheReadOnly, ...cacheOptions } = cached ?? {};
  const isDisk = fields.store === "volume";
  if (source?.kind === "url") checkBucketUrl(source.url, fields, at);
  else checkOwnBucket(fields, at);
  checkOptions(fields, at);
  if (mount?.hf_mount_args !== undefined)
    at.get("config").get("mount").get("hf_mount_args").warn("Aloft mounts with rclone, so this is ignored.");
  return {
    name: fields.name ?? null,
    source,
    store: fields.store ?? (source?.kind === "url" ? storeOf(source.url) : null) ?? null,
    mode: fields.mode ?? "MOUNT",
    persistent: fields.persistent ?? !isDisk,
    preset: fields.type ?? null,
    readOnly: mount?.read_only ?? isCacheReadOnly ?? null,
    hfMountArgs: [mount?.hf_mount_args ?? []].flat(),
    cacheOptions,
    ...(fields._bucket_sub_path && {
      subPath: toSubPath(fields._bucket_sub_path, at.get("_bucket_sub_path")),
    }),
    disk: isDisk
      ? {
          sizeGb: disk.disk_size ?? null,
          tier: disk.disk_tier ?? null,
          storageType: disk.storage_type ?? null,
          attachMode: disk.attach_mode ?? null,
        }
      : null,
  };
}

function toSubPath(written: string, at: Field): string {
  const parts = written.split("/").filter(Boolean);
  if (parts.includes("..") || parts.includes(".")) at.reject("a path in the bucket, with no . or .. in it");
  return parts.join("/");
}

function toStorageSource(source: StorageFields["source"], at: Field, base: PathBase): StorageSource | null {
  if (source === undefined) return null;
  if (typeof source === "string") {
    return isUrl(source) ? { kind: "url", url: source } : { kind: "folder", path: localPath(source, base) };
  }
  const names = new Set<string>();
  const paths = source.map((item, index) => {
    const path = localPath(item, base);
    if (isUrl(item)) at.get(index).reject("a local path", "A bucket's URL cannot be in a list.");
    else if (names.has(basename(path))) at.get(index).reject("a base name that no other item has");
    names.add(basename(path));
    return path;
  });
  return { kind: "paths", paths };
}

/** Undefined if the mode is invalid, which has been reported. */
function modeOf(fields: StorageFields, at: Field) {
  return at.get("mode").isSet ? fields.mode : "MOUNT";
}

function checkBucketUrl(url: string, fields: StorageFields, at: Field): void {
  const store = storeOf(url);
  if (store === undefined) {
    at.get("source").reject(`a local folder or ${BUCKET_URLS}`);
    return;
  }
  if (fields.store === "volume") return;
  if (at.get("name").isSet) at.get("name").error("The URL in source names the bucket already. Remove name.");
  if (fields.persistent === false)
    at.get("persistent").warn(
      "This has no effect, since a bucket that is given by its URL is never deleted.",
    );
  if (fields.store && fields.store !== store)
    at.get("store").reject(`${store}, the store of the URL in source`);
  // An IBM URL has the region before the bucket.
  const depth = url.split("/").filter(Boolean).length - (store === "ibm" ? 3 : 2);
  const isMounted = modeOf(fields, at)?.startsWith("MOUNT");
  if (isMounted && depth > 0 && store !== "hf" && store !== "azure") {
    at.get("source").reject("the root of a bucket", "Only mode: COPY can take a part of one.");
  }
}

function checkOwnBucket(fields: StorageFields, at: Field): void {
  const hasSource = at.get("source").isSet;
  const hasInvalidSource = hasSource && fields.source === undefined;
  const needsName = fields.config?.storage_type !== "instance" && !hasInvalidSource;
  if (needsName && !at.get("name").isSet) {
    // Templates leave it blank and are still valid files.
    at.get("name").warn("A launch needs the name of a bucket here, unless source is a bucket's URL.");
  }
  if (fields.name && isUrl(fields.name)) at.get("name").reject("a bucket's name", "A URL goes in source.");
}

function checkOptions(fields: StorageFields, at: Field): void {
  const mode = modeOf(fields, at);
  const configAt = at.get("config");
  const needs = (option: Field, isMet: boolean, what: string) => {
    if (option.isSet && !isMet) option.error(`This applies only with ${what}.`);
  };
  needs(at.get("type"), mode !== "MOUNT" && mode !== "COPY", "mode: MOUNT_CACHED");
  needs(configAt.get("mount_cached"), mode !== "MOUNT" && mode !== "COPY", "mode: MOUNT_CACHED");
  needs(configAt.get("mount"), mode === undefined || mode === "MOUNT", "mode: MOUNT");
  const mayBeDisk = fields.store === "volume" || (at.get("store").isSet && fields.store === undefined);
  for (const key of ["disk_size", "disk_tier", "storage_type", "attach_mode"]) {
    needs(configAt.get(key), mayBeDisk, "store: volume");
  }
}

export function buildVolumes(typed: TaskFields["volumes"], at: Field, numNodes: number): VolumeMount[] {
  return Object.entries(typed ?? {}).map(([destination, value]) =>
    typeof value === "string"
      ? { kind: "existing", destination, name: value, subPath: null }
      : toVolume(destination, value, at.get(destination), numNodes),
  );
}

function toVolume(destination: string, fields: VolumeFields, at: Field, numNodes: number): VolumeMount {
  if (!at.get("name").isSet && !at.get("size").isSet) {
    at.error("Give the name of an existing volume, or the size of a new one.");
  }
  for (const key of ["size", "type", "labels", "config"]) at.forbidTogether("name", key);
  at.requireWith("sub_path", "name");
  if (fields.name)
    return { kind: "existing", destination, name: fields.name, subPath: fields.sub_path ?? null };
  const { size = 0, type = "k8s-pvc", labels = {}, config = {} } = fields;
  if (numNodes > 1 && config.access_mode?.startsWith("ReadWriteOnce")) {
    at.get("config")
      .get("access_mode")
      .reject("ReadWriteMany or ReadOnlyMany, since the task has several nodes");
  }
  return { kind: "ephemeral", destination, sizeGb: size, type, labels, config };
}
