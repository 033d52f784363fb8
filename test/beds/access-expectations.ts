// Who may call each operation, said apart from the routes so that a mistake in one shows against the other.
import { randomUUID } from "node:crypto";
import { stringify } from "yaml";

export const ON_LAB = { infra: "ssh/lab", cpus: 0.1 };
export const SERVICE = {
  resources: { ...ON_LAB, ports: 8080 },
  service: { readiness_probe: { path: "/", endpoint_probe_interval_seconds: 0.2 }, replicas: 1 },
};

export const taskOf = (fields) => ({
  source: { file: "task.yaml", text: stringify({ resources: ON_LAB, run: "true", ...fields }) },
  cwd: "/",
});
export const request = (fields = {}) => ({ request_id: randomUUID(), ...fields });

/**
 * `anyone`: no token is needed. `reader`: any role. `maker`: a user, who makes something of their own.
 * `owner`: only its owner or an admin. `params` name things of Ann's, and `body` is one that she could send.
 * The changes come in an order in which she can make them all. `status` is what she then gets, if no success.
 */
export function expectations({
  cluster,
  waitingRequest,
  runningJob,
  failedJob,
  service,
  volume,
  bucket,
  tokenId,
  port,
}) {
  const task = taskOf({});
  const onCluster = { name: cluster };
  const onService = { name: service };
  const ofJob = { id: failedJob, task: 0 };
  const version = { task: taskOf({ ...SERVICE, run: "sleep 600" }) };
  return {
    getHealth: { who: "anyone" },

    getInfo: { who: "reader" },
    getOpenApi: { who: "reader" },
    getMetrics: { who: "reader" },
    getSpend: { who: "reader" },
    createDashboardLink: { who: "reader" },
    followChanges: { who: "reader", isEndless: true },
    listJobAttempts: { who: "reader", params: ofJob },
    checkInfra: { who: "reader", body: { infra: ["ssh"] } },
    planTask: { who: "reader", body: { task } },
    listGpus: { who: "reader", body: { infra: "ssh" } },
    listUsers: { who: "reader" },
    listTokens: { who: "reader" },
    listSshHosts: { who: "reader" },
    listCosts: { who: "reader", query: "all_users=true" },
    listClusters: { who: "reader", query: "all_users=true&verbose=true" },
    explainCluster: { who: "reader", params: onCluster },
    getClusterNetwork: { who: "reader", params: onCluster },
    getHookLog: { who: "reader", params: onCluster, status: 404 },
    listClusterJobs: { who: "reader", params: onCluster },
    getClusterJob: { who: "reader", params: { ...onCluster, id: 1 } },
    readClusterJobLog: { who: "reader", params: { ...onCluster, id: 1 }, query: "follow=false" },
    listRequests: { who: "reader", query: "all_users=true&all=true" },
    followRequest: { who: "reader", params: { id: waitingRequest }, query: "follow=false" },
    listJobs: { who: "reader", query: "all_users=true" },
    explainJob: { who: "reader", params: ofJob },
    getJobTask: { who: "reader", params: ofJob },
    readJobTaskLog: { who: "reader", params: ofJob, query: "follow=false" },
    listServices: { who: "reader", query: "all_users=true" },
    explainService: { who: "reader", params: onService },
    readReplicaLog: { who: "reader", params: { ...onService, id: 1 } },
    readBalancerLog: { who: "reader", params: onService },
    listVolumes: { who: "reader", query: "all_users=true" },
    listStorage: { who: "reader", query: "all_users=true" },
    // These two touch only the token that they are called with.
    openSession: { who: "reader", status: 403 },
    logout: { who: "reader", spendsToken: true },

    previewJob: { who: "maker", body: { task } },
    launchJobs: { who: "maker", body: request({ task }) },
    followSubmission: { who: "maker", params: { request: randomUUID() }, isEndless: true },
    openUpload: { who: "maker", params: { id: `${"a".repeat(24)}-${"b".repeat(24)}` } },

    openSshTunnel: { who: "owner", params: { ...onCluster, node: 0 } },
    openPortTunnel: { who: "owner", params: { ...onCluster, node: 0, port } },
    previewLaunch: { who: "owner", params: onCluster, body: { task } },
    cancelClusterJobs: { who: "owner", params: onCluster, body: request({ job_ids: [1] }) },
    launchCluster: { who: "owner", params: onCluster, body: request({ task }) },
    execCluster: { who: "owner", params: onCluster, body: request({ task }) },
    startCluster: { who: "owner", params: onCluster, body: request({ force: true }) },
    autostopCluster: { who: "owner", params: onCluster, body: request({ idle_minutes: 60, down: true }) },
    // A host of a pool cannot be stopped.
    stopCluster: { who: "owner", params: onCluster, body: request(), status: 422 },
    downCluster: { who: "owner", params: onCluster, body: request({ purge: true }) },
    cancelRequest: { who: "owner", params: { id: waitingRequest } },
    retryJob: { who: "owner", params: ofJob, body: request() },
    cancelJobs: { who: "owner", body: { job_ids: [runningJob] } },
    previewServiceUp: { who: "owner", params: onService, body: version, status: 409 },
    upService: { who: "owner", params: onService, body: request(version), status: 409 },
    previewServiceUpdate: { who: "owner", params: onService, body: version },
    updateService: { who: "owner", params: onService, body: request(version) },
    downService: { who: "owner", params: onService, body: { purge: true } },
    applyVolume: { who: "owner", body: { overrides: { name: volume.name, type: "k8s-pvc", size: "1Gi" } } },
    deleteVolume: { who: "owner", params: { name: volume.name }, body: { id: volume.id, purge: true } },
    deleteStorage: { who: "owner", body: { url: bucket } },
    createToken: { who: "owner", role: "viewer", body: { user: "ann" } },
    // Another's token is not admitted to exist.
    revokeToken: { who: "owner", role: "viewer", params: { id: tokenId }, refusal: 404 },

    sweep: { who: "admin", body: {} },
    getServerLog: { who: "admin", query: "tail=10000" },
    listAudit: { who: "admin" },
    addUser: { who: "admin", body: { name: "dee" } },
    updateUser: { who: "admin", params: { name: "ann" }, body: { monthly_budget: 5 } },
    removeUser: { who: "admin", params: { name: "dee" }, body: {} },

    getHoldings: { who: "socket" },
  };
}
