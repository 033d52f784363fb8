// The folders that allocations have on a cluster's shared file system.
import { posix } from "node:path";
import { tryParseJson } from "../../base/json.ts";
import { quote } from "../../base/shell.ts";
import type { Allocation } from "../provider.ts";
import { ownerSchema } from "../shared-host.ts";
import { ask } from "./commands.ts";
import { slurmNameOf } from "./identity.ts";
import { enterWorkdir, hasEnded, listJobsCommand, parseJob } from "./jobs.ts";
import type { Login, Site } from "./logins.ts";
import {
  CLUSTERS_FOLDER,
  filesOf,
  JOB_NAME_PREFIX,
  jobName,
  type Notes,
  OWNER_FILE,
  pathWord,
} from "./notes.ts";
import type { ClusterSettings } from "./settings.ts";

/** A cluster may have made millions of files. */
const REMOVAL_TIMEOUT_MS = 60 * 60_000;

/** What an allocation's folder says about whose it is. */
export const folderOwnerSchema = ownerSchema.omit({ index: true });

/** Runs `commands`, and reports their failure as one of the workdir. */
export function inWorkdir(commands: string): string {
  return `problem=$({ ${commands}; } 2>&1) || { echo "workdir: \${problem##*$'\\n'}" >&2; exit 1; }`;
}

/** The configured workdir as an absolute path, made if need be. A relative one starts from the home folder. */
export async function findWorkdir(
  site: Site,
  { workdir }: ClusterSettings,
  signal: AbortSignal,
): Promise<string> {
  const folder = pathWord(workdir);
  const script = `cd
${inWorkdir(`mkdir -p -- ${folder} && cd -- ${folder}`)}
cd -- ${folder} && echo "workdir $PWD"`;
  return (await ask(site, script, { signal })).one("workdir");
}

export async function removeFolder(site: Site, allocation: Allocation, notes: Notes, signal: AbortSignal) {
  const files = filesOf(allocation, notes);
  const folder = quote(files.folder);
  const script = `${enterWorkdir(notes)}
exists ${folder} || exit 0
# The owner's name goes last, so that what a failure leaves can still be traced.
empty() { find ${folder} -mindepth 1 -maxdepth 1 ! -name ${OWNER_FILE} -exec rm -rf --one-file-system {} +; }
# Some tools, such as Go's module cache, make their folders read-only.
empty 2>/dev/null || find ${folder} -xdev -type d ! -perm -700 -exec chmod u+rwx {} \\; 2>/dev/null
${inWorkdir(`empty && rm -rf ${folder}`)}`;
  await ask(site, script, { signal, timeoutMs: REMOVAL_TIMEOUT_MS });
}

/** Every allocation with a folder in the workdir, or with a job, which leads to its folder in an earlier workdir. */
export async function findAllocations(
  site: Site,
  login: Login,
  settings: ClusterSettings,
): Promise<Allocation[]> {
  const slurmName = await slurmNameOf(site);
  const listed = await ask(site, listJobsCommand());
  const jobs = listed
    .all("job")
    .map(parseJob)
    .filter((job) => job.name.startsWith(JOB_NAME_PREFIX) && !hasEnded(job));
  const script = `cd
for folder in ${pathWord(settings.workdir)}/${CLUSTERS_FOLDER}/* ${jobs.map((job) => quote(job.folder)).join(" ")}; do
  read -r owner 2>/dev/null <"$folder/${OWNER_FILE}" && echo "owner $owner"$'\\t'"$(cd -- "$folder" && echo "$PWD")"
done
exit 0`;
  const found = (await ask(site, script)).all("owner").flatMap((line): Allocation[] => {
    const [text = "", folder = ""] = line.split("\t");
    const owner = folderOwnerSchema.safeParse(tryParseJson(text)).data;
    // A login host may share its files with another cluster's, and a folder may have been copied.
    if (owner?.offer.region !== site.name || posix.basename(folder) !== owner.nameOnCloud) return [];
    const job = jobs.find(({ name }) => name === jobName(owner));
    const notes: Notes = {
      login,
      slurmName,
      workdir: posix.resolve(folder, "../.."),
      tmpdir: settings.tmpdir,
      job: job ? { id: job.id, releasedAt: null } : null,
      nodes: [],
    };
    return [{ ...owner, notes }];
  });
  return [...new Map(found.map((allocation) => [allocation.id, allocation])).values()];
}
