// Managed jobs, as a user of the built CLI sees them.
import { existsSync, readdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { nodeFolder } from "./gates.ts";
import { until } from "./until.ts";

export function managed(user) {
  const tasks = async (id) => (await user.managedTasks()).filter((row) => row.job_id === id);
  const job = async (id) => (await tasks(id))[0];
  const when = (id, condition) =>
    until(async () => {
      const row = await job(id);
      return condition(row) && row;
    });
  const nodes = async (id) => {
    const name = (await when(id, (row) => row.status === "RUNNING")).current_cluster_name;
    return (await user.cluster(name, name)).node_info;
  };
  const root = join(user.home, "local", "nodes");
  return {
    tasks,
    job,
    when,
    nodes,
    submit: async (...args) => (await user.json(["jobs", "launch", "-y", "-d", ...args])).job_id,
    reaches: (id, status) => when(id, (row) => row.status === status),
    done: (id) => when(id, (row) => row.schedule_state === "DONE"),
    log: async (id, ...args) => (await user.run(["jobs", "logs", String(id), ...args, "--no-follow"])).stdout,
    why: (id) => user.json(["jobs", "why", String(id)]),
    remains: () => (existsSync(root) ? readdirSync(root) : []),
    /** A local node is lost when its folder is gone. */
    lose: (node) => renameSync(nodeFolder(user, node), join(user.root, `lost-${node.id}`)),
  };
}
