// The commands that need no machine, with the seven priced clouds enabled.
import assert from "node:assert/strict";
import { writeFiles } from "../support/installation.mjs";
import { printing, timed } from "./turns.mjs";

const GOAL = 20;
/** With the machine that both must choose. Without a GPU they differ on purpose, as the migration guide says. */
const STAGES = [
  { resources: "cpus: 8+" },
  { resources: "accelerators: L4", machine: "g2-standard-4" },
  { resources: "accelerators: A100:8", machine: "gpu_8x_a100" },
  { resources: "accelerators: H100:8", machine: "8x-H100_SXM-32-65536" },
  { resources: "memory: 64+" },
  { resources: "accelerators: T4", machine: "g4dn.xlarge" },
  { resources: "accelerators: V100", machine: "1x-Tesla_V100-32-65536" },
  { resources: "cpus: 2+" },
];
const TASKS = STAGES.map(
  ({ resources }, index) => `name: t${index}\nresources: { ${resources} }\nrun: "true"\n`,
);

/** Aloft's `launch --dryrun` wants accounts. `plan` is the same planner without them. */
const DRY_RUN = {
  skypilot: ["launch", "--dryrun", "-y", "--gpus", "L4:1", "true"],
  aloft: ["plan", "--clouds", "all", "--gpus", "L4:1", "true"],
};
const planOneL4 = (tool) => printing(/g2-standard-4 .*✔/, tool.run(DRY_RUN[tool.name]));

export async function* help(stage) {
  yield timed(stage, { name: "--help", goal: GOAL }, (tool) =>
    printing(/^ +launch\b/m, tool.run(["--help"])),
  );
}

export async function* status(stage) {
  await stage.onClouds();
  yield timed(stage, { name: "status, with no cluster", goal: GOAL }, (tool) =>
    printing(/^No (existing )?clusters/m, tool.run(["status"])),
  );
}

export async function* gpus(stage) {
  await stage.onClouds();
  yield timed(stage, { name: "gpus list", goal: GOAL }, (tool) =>
    printing(/^H100 +1, 2, 4, 8/m, tool.run(["gpus", "list"])),
  );
}

export async function* dryRun(stage) {
  await stage.onClouds();
  yield timed(stage, { name: "dry run on seven clouds", goal: GOAL }, planOneL4);
}

export async function* dryRunCold(stage) {
  await stage.onClouds();
  yield timed(stage, { name: "dry run with no server running", goal: GOAL }, async (tool) => {
    await tool.stopServer();
    return planOneL4(tool);
  });
}

export async function* pipeline(stage) {
  await stage.onClouds();
  await stage.each(({ user }) =>
    writeFiles(user.project, { "pipeline.yaml": ["name: eight\n", ...TASKS].join("---\n") }),
  );
  const plans = {
    // It plans a pipeline only before it asks whether to launch, and takes the end of input as no.
    skypilot: (tool) =>
      printing(/Proceed\?/, tool.run(["jobs", "launch", "pipeline.yaml"], { mayFail: true })),
    aloft: (tool) => tool.run(["plan", "--clouds", "all", "pipeline.yaml"]),
  };
  yield timed(stage, { name: "plan of eight tasks", goal: GOAL }, async (tool) => {
    const result = await plans[tool.name](tool);
    for (const [index, { machine = "" }] of STAGES.entries()) {
      assert.match(result.output, new RegExp(`^ *t${index} +1 .* ${machine} `, "m"));
    }
    return result;
  });
}
