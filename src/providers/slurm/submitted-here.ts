// Apart from the provider, so that asking does not load it.
import * as z from "zod";
import type { Allocation } from "../provider.ts";

const withoutSsh = z.object({ login: z.object({ user: z.null() }) });

/** Whether the server ran sbatch itself, so that the job has its account and its home. */
export function isSubmittedHere({ notes }: Allocation): boolean {
  return withoutSsh.safeParse(notes).success;
}
