import { collectConfig } from "../../config/collect.ts";
import { AloftError, summarize, withMissingPricesOnce } from "../../protocol/failure.ts";
import { connect } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { byModel, gpuLines } from "../output/gpus.ts";
import type { Ui } from "../output/ui.ts";

interface GpuFlags {
  all?: boolean;
  allRegions?: boolean;
  infra?: string;
  cloud?: string;
  region?: string;
  config?: string[];
}

export async function listGpus(ui: Ui, [accelerator]: string[], flags: GpuFlags): Promise<number> {
  const infra = flags.infra ?? `${flags.cloud ?? "*"}/${flags.region ?? "*"}`;
  if (flags.all && accelerator !== undefined) {
    throw usageError("--all cannot be used with the name of an accelerator.", "Leave one of them out.");
  }
  if (flags.allRegions && (accelerator === undefined || /\/[^*]/.test(infra))) {
    throw usageError(
      "--all-regions needs an accelerator, and no region.",
      "Try `aloft gpus list L4 --all-regions`.",
    );
  }
  const config = collectConfig(flags.config ?? [], process.env, process.cwd());
  const listing = connect().gpus({ accelerator, infra, all_regions: flags.allRegions, config });
  const { gpus, notes, failures, warnings } = await ui.progress.during("Looking for GPUs", listing);
  ui.warn(warnings);
  const problems = withMissingPricesOnce(failures);
  const [first, ...others] = problems;
  // "None" would be a false answer while some of the places could not be looked at.
  if (first && gpus.length === 0) {
    ui.warn(others.map(summarize));
    ui.say(...notes);
    throw new AloftError(first);
  }
  ui.warn(problems.map((problem) => [summarize(problem), problem.next ?? []].flat().join(" ")));
  const detail = accelerator === undefined ? (flags.all ? "all" : "common") : "prices";
  ui.report(Object.fromEntries(byModel(gpus)), () => gpuLines(gpus, detail));
  ui.say(...notes);
  return EXIT.success;
}

export function showGpus(ui: Ui, args: string[], flags: GpuFlags): Promise<number> {
  ui.warn(["`show-gpus` is now spelled `gpus list`."]);
  return listGpus(ui, args, flags);
}
