// Small tasks, run in this order on one two-node cluster. Each gives what a script could see, by name.
import { chmodSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { writeFiles } from "../support/installation.mjs";
import { until } from "../support/jobs.mjs";
import { ofCommand, ofJson, ofVariables, readShared, steady } from "./observations.mjs";
import { POD } from "./stage.mjs";

const LIST_FILES = String.raw`find . -mindepth 1 \( -type l -printf '%p -> %l\n' -o -type f -printf '%p %m %s\n' -o -printf '%p/\n' \) | sort`;

/** Both nodes speak before either fails, since a failure ends the other. */
const failTogether = (name, rank) =>
  `echo says bye; touch /shared/${name}-$${rank}; until [ -e /shared/${name}-0 -a -e /shared/${name}-1 ]; do sleep 0.1; done; sleep 1; exit 7`;

const PROJECT = {
  "work/train.sh": "echo says trained\n",
  "work/deep/a name.txt": "one\n",
  "work/.hidden": "two\n",
  "work/.skyignore": "*.ckpt\n",
  "work/big.ckpt": "left out\n",
  "data/rows.csv": "1,2\n",
  "data/more/rows.csv": "3,4\n",
  "settings.ini": "[a]\n",
  "values.env": "MY_FROM_FILE='two words'\n",
  "first.yaml": `
name: first
num_nodes: 2
workdir: work
envs: { MY_TEXT: "it's $HOME; \\"quoted\\"", MY_NUMBER: 7, MY_VERSION: 3.10, MY_FLAG: true, MY_REPLACED: file, MY_FOLDER: here }
secrets: { MY_SECRET: null }
file_mounts:
  /mounted/data: data
  ~/mounted/\${MY_FOLDER}/settings.ini: settings.ini
  /tmp/mounted: data
setup: |
  env -0 > /shared/setup-$SKYPILOT_SETUP_NODE_RANK
  export MY_FROM_SETUP=1
  echo 'export MY_FROM_BASHRC=1' >> ~/.bashrc
  echo made > ~/made-by-setup
  echo says setup
run: |
  env -0 > /shared/run-$SKYPILOT_NODE_RANK
  (${LIST_FILES}) > /shared/workdir-$SKYPILOT_NODE_RANK
  for folder in /mounted/data ~/mounted /tmp/mounted; do (cd $folder && ${LIST_FILES}); done > /shared/mounts-$SKYPILOT_NODE_RANK
  ./train.sh
  echo says $(cat ~/made-by-setup) >&2
  false
  echo says on after a failed command
  [ -t 1 ] || read -r line || echo says no terminal and no input
`,
  "bad-setup.yaml": `name: bad-setup\nsetup: ${failTogether("bad-setup", "SKYPILOT_SETUP_NODE_RANK")}\nrun: echo says never\n`,
  "managed.yaml": `
name: managed
workdir: work
envs: { MY_TEXT: kept }
setup: echo says setup
run: env -0 > /shared/managed; ./train.sh
`,
};

const attempt = async (tool, args) => ofCommand(await tool.run(args, { mayFail: true }));
const lines = (text) => text.trimEnd().split("\n");
const under = (prefix, seen) =>
  Object.fromEntries(Object.entries(seen).map(([name, value]) => [`${prefix}, ${name}`, value]));
const onBothNodes = (observe) => ({ ...under("rank 0", observe(0)), ...under("rank 1", observe(1)) });

async function jobOf(tool, id) {
  return (await tool.json(["queue", "duo"])).duo.find((job) => job.job_id === id);
}

export const TASKS = {
  async "two nodes"(tool) {
    const { project } = tool.user;
    writeFiles(project, PROJECT);
    chmodSync(join(project, "work/train.sh"), 0o755);
    symlinkSync("deep/a name.txt", join(project, "work/link"));
    const values = ["--env", "MY_REPLACED=flag", "--env-file", "values.env", "--secret", "MY_SECRET=hush"];
    return ofCommand(await tool.run(["launch", "-y", "-c", "duo", ...POD, ...values, "first.yaml"]));
  },

  "variables in setup": (tool) => onBothNodes((rank) => ofVariables(tool, `setup-${rank}`)),

  "variables in run": (tool) => onBothNodes((rank) => ofVariables(tool, `run-${rank}`)),

  workdir: (tool) => onBothNodes((rank) => ({ files: lines(readShared(tool, `workdir-${rank}`)) })),

  "file mounts": (tool) => onBothNodes((rank) => ({ files: lines(readShared(tool, `mounts-${rank}`)) })),

  async exec(tool) {
    writeFiles(tool.user.project, { "work/train.sh": "echo says retrained\n" });
    rmSync(join(tool.user.project, "work/.hidden"));
    const script = `./train.sh; (${LIST_FILES}) > /shared/overlaid-$SKYPILOT_NODE_RANK`;
    const result = await tool.run(["exec", "duo", "--workdir", "work", "--num-nodes", "2", script]);
    return { ...ofCommand(result), files: lines(readShared(tool, "overlaid-1")) };
  },

  "failing run": (tool) =>
    attempt(tool, ["exec", "duo", "--num-nodes", "2", failTogether("bad-run", "SKYPILOT_NODE_RANK")]),

  "failing setup": (tool) =>
    attempt(tool, ["launch", "-y", "-c", "duo", "--num-nodes", "2", "bad-setup.yaml"]),

  async cancel(tool) {
    const detached = await attempt(tool, ["exec", "duo", "-d", "-n", "long", "sleep 1000"]);
    await until(async () => (await jobOf(tool, 5)).status === "RUNNING", 200);
    return {
      ...under("exec -d", detached),
      ...under("logs --status before", await attempt(tool, ["logs", "duo", "5", "--status"])),
      ...(await attempt(tool, ["cancel", "-y", "duo", "5"])),
      ...under("logs --status after", await attempt(tool, ["logs", "duo", "5", "--status"])),
    };
  },

  async logs(tool) {
    return {
      ...under("of job 2", await attempt(tool, ["logs", "duo", "2"])),
      ...under("--status of a success", await attempt(tool, ["logs", "duo", "1", "--status"])),
      ...under("--status of a failure", await attempt(tool, ["logs", "duo", "3", "--status"])),
      ...under("--status of no job", await attempt(tool, ["logs", "duo", "99", "--status"])),
    };
  },

  async queue(tool) {
    const { duo: jobs } = await tool.json(["queue", "duo"]);
    return {
      jobs: jobs.map(({ job_id, job_name, status }) => `${job_id} ${job_name} ${status}`),
      ...ofJson(jobs.at(-1), ["resources", "log_path", "username"]),
    };
  },

  async status(tool) {
    const [cluster] = await tool.json(["status", "duo"]);
    const fixed = ["name", "status", "autostop", "to_down", "nodes", "cloud", "region", "cpus", "memory"];
    return {
      ...ofJson(cluster, [...fixed, "workspace", "user_name", "cluster_ever_up", "is_managed"]),
      "--ip": steady((await tool.run(["status", "--ip", "duo"])).stdout),
    };
  },

  async down(tool) {
    return {
      ...(await attempt(tool, ["down", "-y", "duo"])),
      clusters: await tool.json(["status"]),
      ...under("again", await attempt(tool, ["down", "-y", "duo"])),
      ...under("then exec", await attempt(tool, ["exec", "duo", "true"])),
    };
  },

  async "managed job"(tool) {
    await tool.allowManagedJobs();
    const result = await tool.run(["jobs", "launch", "-y", ...POD, "managed.yaml"]);
    const job = await until(async () => {
      const [latest] = await tool.json(["jobs", "queue"]);
      return latest.end_at && latest;
    }, 200);
    const fixed = ["job_id", "task_id", "job_name", "task_name", "status", "recovery_count", "resources"];
    return { ...ofCommand(result), ...ofVariables(tool, "managed"), ...ofJson(job, fixed) };
  },
};

/** Gives `{"TASK: WHAT": value}`. */
export async function observe(tool) {
  const seen = {};
  for (const [task, run] of Object.entries(TASKS)) {
    console.error(`${tool.name}: ${task}`);
    for (const [what, value] of Object.entries(await run(tool))) seen[`${task}: ${what}`] = value;
  }
  return seen;
}
