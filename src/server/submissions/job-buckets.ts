// A managed job's buckets are made and filled once, as it is submitted. Its attempts only attach them.
import { issueLogin, loginWarnings, needsOf } from "../../clusters/bucket-logins.ts";
import { fillBuckets, type Reporter } from "../../clusters/fill-buckets.ts";
import type { JobSpec } from "../../state/job-records.ts";
import type { BucketMount } from "../../state/records.ts";
import { bucketUrl } from "../../storage/storage.ts";
import type { Visit } from "../visit.ts";

interface Submission {
  requestId: string;
  tasks: JobSpec["tasks"];
  command: string | null;
  signal: AbortSignal;
  /** Only the buckets that have gone since the job was first submitted are filled. */
  isRetry?: boolean;
}

/** Runs `submit` once the buckets are ready, while none of them, and none of the volumes, can be deleted. */
export async function withJobStorage(
  { world, buckets, volumes, requestUpdates, caller, settings }: Visit,
  { requestId, tasks, command, signal, isRetry }: Submission,
  submit: () => Promise<number[]>,
): Promise<{ job_ids: number[]; warnings: string[] }> {
  const warnings = new Set<string>();
  const reporter: Reporter = {
    signal,
    progress(message, bytes, totalBytes) {
      requestUpdates.emit(requestId, { type: "progress", message, bytes, total_bytes: totalBytes });
    },
    async tell({ type, message }) {
      if (type === "warning") warnings.add(message);
    },
  };

  const use = { actor: caller, command, shared: settings.shared_volumes };
  const ids = await buckets.admit(tasks, use, async () => {
    const filled = new Set<string>();
    const fill = async (mount: BucketMount, config: JobSpec["tasks"][number]["config"]) => {
      const url = bucketUrl(mount.bucket);
      const key = JSON.stringify([url, mount.subPath, mount.named?.source]);
      if (!mount.named || filled.has(key)) return;
      if (isRetry && (await world.store.bucket(url))?.status === "READY" && !filled.has(url)) return;
      if (isRetry) warnings.add(`${url} is made anew, without what the job wrote to it before.`);
      filled.add(key).add(url);
      await fillBuckets(world, [mount], config, reporter);
    };
    for (const { buckets: mounts = [], config } of tasks) {
      for (const mount of mounts) await fill(mount, config);
      for (const need of needsOf(mounts)) {
        const access = await issueLogin(world, need, { config, grants: {} }, signal);
        const hasOwnCloud =
          access.store.api === need.bucket.store && !(access.store.api === "s3" && access.store.endpoint);
        for (const warning of loginWarnings(access, need, world.clock.now()))
          warnings.add(hasOwnCloud ? `${warning} ${UNLESS_IDENTITY}` : warning);
      }
    }
    const plain = tasks.map(({ task }) => task);
    return volumes.admit(plain, use, submit);
  });
  return { job_ids: ids, warnings: [...warnings] };
}

const UNLESS_IDENTITY =
  "Nodes in the bucket's own cloud may use their identity instead: see `aloft jobs why`.";
