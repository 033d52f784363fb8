import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { expandHome } from "./files.ts";

/** The folder that holds one installation of Aloft. */
export function aloftHome(env: NodeJS.ProcessEnv = process.env): string {
  return env.ALOFT_HOME ? resolve(expandHome(env.ALOFT_HOME)) : join(homedir(), ".aloft");
}

/** Replicas share a home. What belongs to one process on one machine is in a folder of the replica's own. */
export function homeLayout(home: string, replica = process.env.ALOFT_REPLICA) {
  const replicas = join(home, "replicas");
  const server = replica
    ? join(replicas, encodeURIComponent(replica).replace(/^\./, "%2E"))
    : join(home, "server");
  return {
    config: join(home, "config.yaml"),
    serverSettings: join(home, "server.yaml"),
    /** The team's server that `api login` chose. */
    login: join(home, "login.json"),
    database: join(home, "state.db"),
    /** The id that the machines are labelled with, so that they can be found even without the database. */
    installation: join(home, "installation"),
    databaseBackup: join(home, "state.db.before-postgres"),
    /** There if the records are in PostgreSQL, with the id that they have there. */
    postgresNote: join(home, "postgres-installation"),
    socket: join(server, "api.sock"),
    serverFolder: server,
    serverLock: join(server, "lock"),
    presence: join(server, "presence"),
    serverLog: join(server, "server.log"),
    deployment: join(server, "deployment.json"),
    balancers: join(replica ? server : home, "balancers"),
    replicas,
    ssh: join(home, "ssh"),
    uploads: join(home, "uploads"),
    /** The aliases of the clusters on a team's server. */
    teamSsh: join(home, "ssh", "team"),
    cache: join(home, "cache"),
    /** The store that needs no account. */
    buckets: join(home, "buckets"),
  };
}
