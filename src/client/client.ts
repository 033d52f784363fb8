import type { Duplex } from "node:stream";
import type {
  AcceptedRequest,
  CancelBody,
  CancelResult,
  CheckReport,
  ExecBody,
  Explanation,
  Job,
  JobLog,
  LaunchPreview,
  LogQuery,
  PreviewBody,
  RequestBodies,
  RequestInfo,
  RequestKind,
  ServerInfo,
  StatusReport,
} from "../protocol/api.ts";
import type { GpuQuery, GpuReport, PlanBody, PlanReport } from "../protocol/planning.ts";
import type { ClusterCost, SpendReport, SweepBody, SweepReport } from "../protocol/spending.ts";
import type { ConfigSubmission } from "../protocol/submission.ts";
import { Accounts } from "./accounts.ts";
import { Connection, type ConnectionOptions, newRequestId } from "./connection.ts";
import { followLog, type LogOptions } from "./follow-log.ts";
import { followRequest, type RequestNews } from "./follow-request.ts";
import { ManagedJobs } from "./managed-jobs.ts";
import type { ForwardOptions, PortForward, PortRequest } from "./port-forward.ts";
import { Services } from "./services.ts";
import { Storage } from "./storage.ts";
import type { UploadOptions } from "./uploads.ts";
import { Volumes } from "./volumes.ts";

const clusterPath = (name: string) => `/api/clusters/${encodeURIComponent(name)}`;
const requestPath = (id: string) => `/api/requests/${encodeURIComponent(id)}`;

/** The typed calls to the server, on which both the CLI and the SDK are built. They reject with an `AloftError`. */
export class Client {
  readonly accounts: Accounts;
  readonly jobs: ManagedJobs;
  readonly services: Services;
  readonly storage: Storage;
  readonly volumes: Volumes;
  readonly connection: Connection;

  constructor(options: ConnectionOptions | Connection) {
    this.connection = options instanceof Connection ? options : new Connection(options);
    this.accounts = new Accounts(this.connection);
    this.jobs = new ManagedJobs(this.connection);
    this.services = new Services(this.connection);
    this.storage = new Storage(this.connection);
    this.volumes = new Volumes(this.connection);
  }

  info(): Promise<ServerInfo> {
    return this.connection.json({ method: "GET", path: "/api/info" });
  }

  check(body: { infra?: string[]; config?: ConfigSubmission } = {}): Promise<CheckReport> {
    return this.connection.json({ method: "POST", path: "/api/check", body });
  }

  /** `names` may hold the patterns `*`, `?` and `[…]`. */
  status(
    query: { names?: string[]; all_users?: boolean; refresh?: boolean; verbose?: boolean } = {},
  ): Promise<StatusReport> {
    return this.connection.json({ method: "GET", path: "/api/clusters", query, endless: query.refresh });
  }

  /** Works for a cluster that is gone, too. */
  why(cluster: string): Promise<Explanation> {
    return this.connection.json({ method: "GET", path: `${clusterPath(cluster)}/why` });
  }

  /** Live clusters, then those removed in the last `days` (default 30; 0 for all), each newest first. */
  costs(query: { days?: number; all_users?: boolean } = {}): Promise<ClusterCost[]> {
    return this.connection.json({ method: "GET", path: "/api/costs", query });
  }

  /** Dollars on each of the last `days` (default 30), and each user's month against their budget. */
  spend(query: { days?: number } = {}): Promise<SpendReport> {
    return this.connection.json({ method: "GET", path: "/api/spend", query });
  }

  /** Finds what this installation made but has no record of. */
  sweep(body: SweepBody = {}): Promise<SweepReport> {
    return this.connection.json({ method: "POST", path: "/api/sweep", body });
  }

  /** Where a task, a pipeline or a job group would run, and at what cost. */
  plan(body: PlanBody): Promise<PlanReport> {
    return this.connection.postTask("/api/plan", "plan", body);
  }

  gpus(body: GpuQuery = {}): Promise<GpuReport> {
    return this.connection.json({ method: "POST", path: "/api/gpus", body });
  }

  previewLaunch(cluster: string, body: PreviewBody): Promise<LaunchPreview> {
    return this.connection.postTask(`${clusterPath(cluster)}/launch/preview`, "preview", body);
  }

  /** Hands a change to the server and returns at once. `follow` tells how it goes. */
  async submit<Kind extends RequestKind>(
    kind: Kind,
    cluster: string,
    body: Omit<RequestBodies[Kind], "request_id">,
    options: UploadOptions = {},
  ): Promise<AcceptedRequest> {
    const path = `${clusterPath(cluster)}/${kind}`;
    const request = { ...body, request_id: await newRequestId() };
    if (kind === "launch" || kind === "exec") {
      return this.connection.postTask(path, kind, request as unknown as ExecBody, options);
    }
    return this.connection.json({ method: "POST", path, body: request, signal: options.signal });
  }

  /** Tells of a request's events, across restarts of the server, and gives its end. A prefix of the id is enough. */
  follow(
    requestId: string,
    onNews: (news: RequestNews) => void,
    options: { follow?: boolean } = {},
  ): Promise<RequestInfo> {
    return followRequest(this.connection, `${requestPath(requestId)}/events`, onNews, options);
  }

  /** Newest first. Without `all` or `ids` (prefixes), only those not finished. */
  requests(
    query: { ids?: string[]; cluster?: string; all?: boolean; all_users?: boolean; limit?: number } = {},
  ): Promise<RequestInfo[]> {
    return this.connection.json({ method: "GET", path: "/api/requests", query });
  }

  cancelRequest(requestId: string): Promise<RequestInfo> {
    return this.connection.json({ method: "POST", path: `${requestPath(requestId)}/cancel`, body: {} });
  }

  /** Newest first. */
  queue(cluster: string, query: { skip_finished?: boolean } = {}): Promise<Job[]> {
    return this.connection.json({ method: "GET", path: `${clusterPath(cluster)}/jobs`, query });
  }

  async cancel(cluster: string, which: CancelBody = {}): Promise<CancelResult> {
    const body = { request_id: await newRequestId(), ...which };
    return this.connection.json({ method: "POST", path: `${clusterPath(cluster)}/jobs/cancel`, body });
  }

  /** A job and the state of its log. A missing job is `not_found` with the code `job_not_found`. */
  job(cluster: string, job: number | "latest", query: LogQuery = {}): Promise<JobLog> {
    const path = `${clusterPath(cluster)}/jobs/${job}`;
    return this.connection.json({ method: "GET", path, query: { ...query } });
  }

  /** Yields the log's bytes exactly once, across dropped connections, and returns the job as it then is. */
  logs(cluster: string, job: number | "latest", options: LogOptions = {}): AsyncGenerator<Buffer, Job> {
    const pathOf = (id: number | string) => `${clusterPath(cluster)}/jobs/${id}`;
    return followLog<JobLog>(this.connection, pathOf(job), options, (log) => pathOf(log.job.job_id));
  }

  /** The output of the hooks for `event`, or else of those that ran last. */
  hookLog(cluster: string, query: { event?: string } = {}): Promise<{ event: string; text: string }> {
    return this.connection.json({ method: "GET", path: `${clusterPath(cluster)}/hook-log`, query });
  }

  /** A byte stream to the SSH server of a node. The head is node 0. */
  sshTunnel(cluster: string, node: number): Promise<Duplex> {
    return this.connection.tunnel({ method: "GET", path: `${clusterPath(cluster)}/nodes/${node}/ssh` });
  }

  /** One connection to a port of the head. If nothing listens there, it is `not_found` with the code `port_closed`. */
  portTunnel(cluster: string, port: number): Promise<Duplex> {
    return this.connection.tunnel({ method: "GET", path: `${clusterPath(cluster)}/nodes/0/ports/${port}` });
  }

  /** Listens on this machine's loopback, and carries each connection to a port of the head, until it is closed. */
  async portForward(
    cluster: string,
    ports: PortRequest[],
    options: ForwardOptions = {},
  ): Promise<PortForward> {
    const { PortForward } = await import("./port-forward.ts");
    const networkId = async () => {
      const call = { method: "GET", path: `${clusterPath(cluster)}/network` } as const;
      return (await this.connection.json<{ network_id: string | null }>(call)).network_id;
    };
    return PortForward.open({ networkId, tunnel: (port) => this.portTunnel(cluster, port) }, ports, options);
  }
}
