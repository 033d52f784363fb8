import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { expandHome } from "./files.ts";

/** The folder that holds one installation of Aloft. */
export function aloftHome(env: NodeJS.ProcessEnv = process.env): string {
  return env.ALOFT_HOME ? resolve(expandHome(env.ALOFT_HOME)) : join(homedir(), ".aloft");
}

export function homeLayout(home: string) {
  return {
    config: join(home, "config.yaml"),
    serverSettings: join(home, "server.yaml"),
    /** The team's server that `api login` chose. */
    login: join(home, "login.json"),
    database: join(home, "state.db"),
    socket: join(home, "server", "api.sock"),
    serverFolder: join(home, "server"),
    serverLock: join(home, "server", "lock"),
    serverLog: join(home, "server", "server.log"),
    deployment: join(home, "server", "deployment.json"),
    balancers: join(home, "balancers"),
    ssh: join(home, "ssh"),
    uploads: join(home, "uploads"),
    /** The aliases of the clusters on a team's server. */
    teamSsh: join(home, "ssh", "team"),
    cache: join(home, "cache"),
    /** The store that needs no account. */
    buckets: join(home, "buckets"),
  };
}
