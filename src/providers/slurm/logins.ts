// The Slurm clusters that are set up, and the way to each one's commands: over SSH, or on this machine.
import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import * as z from "zod";
import { expandHome, readTextIfExists } from "../../base/files.ts";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_REGION } from "../../protocol/scopes.ts";
import { BASH_COMMAND, type Channel, lastLine, startSession } from "../runtime/channel.ts";
import { sshChannel } from "../runtime/ssh-channel.ts";
import { effectiveUser, sshSettings, type Target } from "../runtime/ssh-route.ts";
import { allowedClusters } from "./settings.ts";

export const LOGINS_FILE = "~/.slurm/config";
const SLURM_CONF_FILES = [
  "/etc/slurm/slurm.conf",
  "/etc/slurm-llnl/slurm.conf",
  "/run/slurm/conf/slurm.conf",
];
const SHELL_START_TIMEOUT_MS = 60_000;
/** Slurm stores the submitter's environment, and the rest of the server's may hold secrets. */
const PASSED_ON =
  /^(PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|LD_LIBRARY_PATH|KRB5CCNAME|SLURM_CONF\w*|SBATCH_\w+)$/;

export const loginSchema = z.object({
  cluster: z.string(),
  /** Recorded, so that no later edit has another account look for the job. Null on the login host itself. */
  user: z.string().nullable(),
});
export type Login = z.infer<typeof loginSchema>;

/** A cluster whose commands can be run. */
export interface Site {
  name: string;
  channel: Channel;
}

export class Logins {
  readonly #home: string;

  constructor(home: string) {
    this.#home = home;
  }

  /** This machine's own cluster counts only when none is listed, as it would most likely be there twice. */
  allowed(config: Config): string[] {
    const listed = listedHosts();
    // Its jobs would have the server's account and files.
    const own = config.remote ? undefined : ownCluster();
    return allowedClusters(config, listed.length > 0 ? listed : [own ?? []].flat());
  }

  async resolve(cluster: string, config: Config): Promise<Login> {
    if (!listedHosts().includes(cluster)) return { cluster, user: null };
    const settings = sshSettings(this.#home, config);
    return { cluster, user: await effectiveUser(targetOf({ cluster, user: null }), settings) };
  }

  site(login: Login, config: Config): Site {
    const { cluster: name, user } = login;
    if (user === null && !config.remote && ownCluster() === name) return { name, channel: THIS_MACHINE };
    if (listedHosts().includes(name)) {
      return { name, channel: sshChannel(targetOf(login), sshSettings(this.#home, config)) };
    }
    throw failure("invalid_request", `Slurm cluster ${name} is no longer in ${LOGINS_FILE}.`, {
      next: `Put \`Host ${name}\` back there.`,
      scope: WHOLE_REGION,
    });
  }
}

function targetOf({ cluster, user }: Login): Target {
  return { address: cluster, user, port: null, identityFiles: [], configFile: expandHome(LOGINS_FILE) };
}

/** Each `Host` line is one cluster, under the first of its names that is not a pattern. */
export function listedHosts(): string[] {
  const lines = (readTextIfExists(expandHome(LOGINS_FILE)) ?? "").matchAll(/^[ \t]*Host[ \t=]+([^#\n]+)/gim);
  const names = [...lines].flatMap(([, patterns = ""]) => {
    const words = patterns.replaceAll('"', "").trim().split(/\s+/);
    return words.find((word) => /^\w[\w.-]*$/.test(word)) ?? [];
  });
  return [...new Set(names)];
}

/** The cluster that this machine can submit to. Slurm's commands alone prove nothing: they may only be installed. */
function ownCluster(): string | undefined {
  const { PATH = "", SLURM_CONF } = process.env;
  const commands = PATH.split(delimiter).find((folder) => existsSync(join(folder, "sbatch")));
  if (commands === undefined) return undefined;
  const candidates = SLURM_CONF ? [SLURM_CONF] : [join(commands, "../etc/slurm.conf"), ...SLURM_CONF_FILES];
  const file = candidates.find((candidate) => existsSync(candidate));
  if (file === undefined) return undefined;
  return (
    /^\s*ClusterName\s*=\s*([\w.-]+)/im.exec(readTextIfExists(file) ?? "")?.[1]?.toLowerCase() ?? "default"
  );
}

const THIS_MACHINE: Channel = {
  label: "this machine",
  async open(script, signal) {
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => PASSED_ON.test(name)));
    const bash = spawn("/usr/bin/env", BASH_COMMAND, { env, cwd: "/", detached: true });
    const lost = (stderr: string) =>
      failure("unreachable", "The shell that runs Slurm's commands on this machine ended early.", {
        detail: lastLine(stderr),
        next: "Check whether this login host limits how many processes you may run, or for how long.",
      });
    const outcome = await startSession(bash, script, { timeoutMs: SHELL_START_TIMEOUT_MS, signal, lost });
    if ("ended" in outcome) return outcome;
    throw lost(outcome.stderr);
  },
};
