// Wires the server's parts to the real world.

import { EventEmitter } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Kysely } from "kysely";
import { BalancerProcesses } from "../balancer/balancers.ts";
import { settlesWithin } from "../base/async.ts";
import { BUILD } from "../base/build.ts";
import { systemClock } from "../base/clock.ts";
import { homeLayout } from "../base/home.ts";
import { Buckets } from "../buckets/buckets.ts";
import { Catalog } from "../catalog/catalog.ts";
import { AgentPool } from "../clusters/agent-pool.ts";
import { Clusters } from "../clusters/clusters.ts";
import { LoginRenewer } from "../clusters/renew-logins.ts";
import { rcloneSender } from "../clusters/send-rclone.ts";
import { SharedBlocks } from "../clusters/shared-blocks.ts";
import { fileShipper, repositoryFetcher } from "../clusters/ship-files.ts";
import { Sweeper } from "../clusters/sweep.ts";
import type { World } from "../clusters/world.ts";
import { loadServersConfig } from "../config/load.ts";
import { loadServerSettings, type ServerSettings } from "../config/server-settings.ts";
import { deliver } from "../jobs/deliver.ts";
import { JobFolders } from "../jobs/files.ts";
import { Jobs } from "../jobs/jobs.ts";
import type { Progress } from "../protocol/api.ts";
import { readDeployment } from "../protocol/deployment.ts";
import { withholdInternalErrors } from "../protocol/failure.ts";
import type { ServerReplicaInfo } from "../protocol/replicas.ts";
import { Providers, REGISTRATIONS } from "../providers/registry.ts";
import { ServiceFolders } from "../serve/files.ts";
import { isPortFree } from "../serve/ports.ts";
import { Serving } from "../serve/serving.ts";
import { AccountStore } from "../state/account-store.ts";
import { billsReaching } from "../state/bills.ts";
import type { Tables } from "../state/database.ts";
import { openHomeSqlite } from "../state/home-database.ts";
import { JobStore } from "../state/job-store.ts";
import type { User } from "../state/records.ts";
import { Store } from "../state/store.ts";
import { tendLog } from "../state/write-ahead-log.ts";
import { Storage } from "../storage/storage.ts";
import { Volumes } from "../volumes/volumes.ts";
import { Accounts } from "./access/accounts.ts";
import { AuditLog } from "./access/audit-log.ts";
import { currentUser } from "./access/home-owner.ts";
import { Changes } from "./changes.ts";
import { logUnexpected, openLog } from "./monitoring/log.ts";
import { countChange, recoveries } from "./monitoring/metrics.ts";
import { Budgets } from "./spend/budgets.ts";
import { SshAliases } from "./ssh/aliases.ts";
import { turnTaker } from "./turn-taker.ts";
import { Uploads } from "./uploads/uploads.ts";
import { Overview } from "./views/overview.ts";

/** Of each task's output. */
const TEAM_LOG_GB = 2;
/** How long the first `status` after a restart waits to learn of autostops that fired meanwhile. */
const CATCH_UP_MS = 3000;

export interface Parts {
  home: string;
  /** The private socket has one user: the home's owner. */
  owner: User;
  /** As they were when the server started. */
  settings: ServerSettings;
  database: Kysely<Tables>;
  /** Set if the database is PostgreSQL. */
  replica?: ServerReplicaInfo;
  accounts: Accounts;
  budgets: Budgets;
  audit: AuditLog;
  /** Where a browser reaches this server, with no `/` at the end. One that is not deployed opens a loopback port. */
  baseUrl(): Promise<string>;
  world: World;
  pool: AgentPool;
  clusters: Clusters;
  sweeper: Sweeper;
  aliases: SshAliases;
  jobs: Jobs;
  jobStore: JobStore;
  jobFolders: JobFolders;
  serving: Serving;
  serviceFolders: ServiceFolders;
  uploads: Uploads;
  volumes: Volumes;
  buckets: Buckets;
  overview: Overview;
  /** Emits a managed job's id when its record, timeline or log has grown. */
  jobUpdates: EventEmitter<Record<string, []>>;
  /** Emits a request's id when it changes, with its progress if that is the change. */
  requestUpdates: EventEmitter<Record<string, [Progress?]>>;
  changes: Changes;
  /** Resolves once what happened while no server ran has been looked into, or that has taken too long. */
  caughtUp: Promise<unknown>;
}

/** `shared` is given by the replica that holds the lease on a PostgreSQL database. */
export async function startParts(
  home: string,
  baseUrl: Parts["baseUrl"],
  shared?: Pick<Parts, "database" | "replica">,
): Promise<Parts> {
  const settings = loadServerSettings(home);
  openLog(home, settings.log);
  const isForTeam = shared !== undefined || readDeployment(home) !== undefined;
  if (isForTeam) withholdInternalErrors(logUnexpected);
  const database = shared?.database ?? (await openHomeSqlite(home));
  if (!shared) tendLog(database, homeLayout(home).database, logUnexpected);
  const store = new Store(database);
  // The owner's id comes from the machine's name, and must not change when another replica takes over.
  const owner: User = shared
    ? JSON.parse(await store.firstValue("owner", JSON.stringify(currentUser())))
    : currentUser();
  const accounts = await Accounts.load(new AccountStore(database), systemClock, owner);
  // Read now: by the time that a node needs it, an upgrade may have replaced the file.
  const agent = { content: readFileSync(join(__dirname, "agent.cjs")), build: BUILD };
  const providers = new Providers(REGISTRATIONS, { home, agent, catalog: new Catalog(home) });
  const aliases = new SshAliases(home, providers, join(__dirname, "..", "bin", "aloft"));
  const requestUpdates: Parts["requestUpdates"] = new EventEmitter();
  requestUpdates.setMaxListeners(0);
  const changes = new Changes();
  const pool = new AgentPool(providers, (name) => void clusters.refresh([name]));
  const bug = logUnexpected;

  const installation = await store.installation();
  const world: World = {
    clock: systemClock,
    store,
    installation,
    providers,
    blocks: new SharedBlocks(),
    agents: pool,
    storage: new Storage({ home, installation }),
    fetchRepository: repositoryFetcher(home),
    shipFiles: fileShipper(pool, home),
    sendRclone: rcloneSender(pool, home),
    sshKeys: () => aliases.nodeKeys(),
    giveWay: turnTaker(),
    observer: {
      requestChanged(id) {
        requestUpdates.emit(id);
        changes.note("clusters");
        jobs.requestChanged(id);
        serving.requestChanged(id);
        buckets.usersChanged();
      },
      progressed: (id, progress) => requestUpdates.emit(id, progress),
      statusChanged(name, cluster) {
        changes.note("clusters");
        jobs.clusterChanged(name, cluster);
        serving.clusterChanged(name);
        buckets.usersChanged();
        return aliases.update(name, cluster);
      },
      recorded: countChange,
      bug,
    },
  };
  const clusters = new Clusters(world);
  const sweeper = new Sweeper(world);
  const jobFolders = new JobFolders(
    home,
    settings.limits?.job_log_gb ?? (isForTeam ? TEAM_LOG_GB : undefined),
  );
  const jobUpdates: Parts["jobUpdates"] = new EventEmitter();
  jobUpdates.setMaxListeners(0);
  const jobStore = new JobStore(database);
  const volumes = new Volumes(world, jobStore);
  const buckets = new Buckets(world, jobStore);
  const budgets = new Budgets({
    clock: systemClock,
    budgetOf: (user) => accounts.byId(user.id)?.monthlyBudget ?? null,
    billsReaching: (time) => billsReaching(database, time),
  });
  const jobs = new Jobs({
    ...world,
    clusters,
    jobStore,
    files: jobFolders,
    budgetRefusal: (user) => budgets.refusal(user),
    deliver,
    recovering: () => recoveries.add(),
    jobChanged(id, only) {
      if (only !== "log") changes.note("jobs", id);
      jobUpdates.emit(String(id));
      buckets.usersChanged();
    },
  });
  const uploads = new Uploads(home, world, settings.limits?.upload_gb);
  const serviceFolders = new ServiceFolders(home);
  const serving = new Serving({
    ...world,
    clusters,
    balancers: new BalancerProcesses(home),
    files: serviceFolders,
    isPortFree,
    serviceChanged() {
      changes.note("services");
      buckets.usersChanged();
    },
  });
  await aliases.reset(await store.clusters({ managed: false }));
  // A server that cannot read what the last one left must not start: it would seem well, and look after nothing.
  const { refreshed } = await clusters.resume();
  const caughtUp = settlesWithin(refreshed.catch(bug), CATCH_UP_MS);
  await serving.resume();
  await jobs.resume();
  const forever = new AbortController().signal;
  void jobs.keepTidy(forever);
  void clusters.patrol(forever);
  void volumes.patrol(forever);
  void buckets.patrol(forever);
  void uploads.patrol(forever);
  void new LoginRenewer(world).patrol(forever);
  void sweeper.patrol(async () => loadServersConfig(home).config, forever);
  return {
    home,
    owner: accounts.owner,
    accounts,
    budgets,
    audit: new AuditLog(new AccountStore(database), systemClock, settings.audit_days),
    baseUrl,
    settings,
    database,
    replica: shared?.replica,
    world,
    pool,
    clusters,
    sweeper,
    aliases,
    jobs,
    jobStore,
    jobFolders,
    serving,
    serviceFolders,
    uploads,
    volumes,
    buckets,
    overview: new Overview(world, jobStore),
    jobUpdates,
    requestUpdates,
    changes,
    caughtUp,
  };
}
