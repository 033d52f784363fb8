// A node that has been told to go holds its hardware until it exits, so it does as soon as it has nothing to save.
import { settlesWithin } from "../base/async.ts";
import type { Notices } from "./notices.ts";
import type { Head } from "./queue/head.ts";
import type { LocalSteps } from "./steps/step-host.ts";
import type { Usage } from "./usage.ts";

const LOG_READER_TIMEOUT_MS = 1000;

/** Resolves when jobs and hooks have ended, and whoever follows their output has it. */
export async function untilNothingToSave(
  { store, buckets }: Head,
  steps: LocalSteps,
  notices: Notices,
  usage: Usage,
): Promise<void> {
  await store.changes.until(() => store.all().every((job) => job.isLogComplete && job.isSettled));
  await steps.releases.until(() => steps.isIdle);
  await notices.changes.until(() => !notices.areHooksRunning);
  await buckets.flush(null).catch((error) => console.error(new Date(), error));
  await settlesWithin(
    usage.changes.until(() => usage.counts.logReaders === 0),
    LOG_READER_TIMEOUT_MS,
  );
}
