// Makes a node's container, once. Safe to repeat after a crash at any point.
import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { ignore } from "../../base/async.ts";
import { nodeIsGone } from "../host/nodes.ts";
import { nodeLayout, readManifest, writeManifest } from "../node-folder.ts";
import { run } from "./docker.ts";
import { equipMachine, findEngine, type Preparation } from "./engine.ts";
import { createArguments, meansOf } from "./flags.ts";
import { lendWhatBucketsNeed } from "./lend.ts";
import { removeContainer } from "./lifecycle.ts";
import { type ContainerOrder, machineFault, taskFault } from "./order.ts";
import { ensureImage } from "./pull.ts";
import { type ContainerRecord, INSIDE, linkFolder, readRecord, recordPath, writeRecord } from "./record.ts";

const CREATE_TIMEOUT_MS = 30 * 60_000;

export async function makeContainer(home: string, order: ContainerOrder, preparation: Preparation) {
  const layout = nodeLayout(home);
  const node = readManifest(home);
  if (!node) throw nodeIsGone(home);
  const path = recordPath(home, node.isDedicated);
  const earlier = readRecord(path);
  if (earlier?.isMade) return;
  if (earlier) await removeContainer(earlier);
  if (process.platform !== "linux") {
    throw machineFault("unsupported", "A `docker:` image needs a machine that runs Linux.", {
      next: "Launch somewhere else, or leave `image_id` out.",
    });
  }

  const means = meansOf(node);
  const [name, link] = [`aloft-${node.id}`, linkFolder(home)];
  const create = createArguments({ name, link, order, node, means });
  if (node.isDedicated) await equipMachine(means.hasNvidiaGpus, preparation);
  const docker = await findEngine(node.isDedicated === true);
  await ensureImage(docker, order, join(layout.state, "registry"), preparation);

  const assertWanted = () => {
    preparation.signal.throwIfAborted();
    if (!existsSync(layout.manifest) || existsSync(layout.stopped)) throw nodeIsGone(home);
  };
  assertWanted();
  preparation.progress(`Starting a container of ${order.image}`);
  const record = { name, docker, isMade: false };
  writeRecord(path, record);
  try {
    mkdirSync(link, { recursive: true });
    await createAndTry(record, create, order);
    await lendWhatBucketsNeed(record);
    // A removal that came meanwhile may have been too early to find it.
    assertWanted();
  } catch (error) {
    await removeContainer(record).catch(ignore);
    throw error;
  }
  // A container's GPUs cannot be changed, so a later start must claim the same.
  if (node.gpus) writeManifest(home, { ...node, gpus: { ...node.gpus, candidates: node.devices } });
  writeRecord(path, { ...record, isMade: true });
}

/** No step is cut short, or it might take effect after the removal that follows. */
async function createAndTry({ docker, name }: ContainerRecord, create: string[], order: ContainerOrder) {
  const step = async (args: string[], explain: (said: string) => Error) => {
    const { isOk, said } = await run([...docker, ...args], { timeoutMs: CREATE_TIMEOUT_MS });
    if (!isOk) throw explain(said);
  };
  const explain = (said: string) => explainNoStart(order, said);
  await step(create, explain);
  await step(["start", name], explain);
  await step(["cp", "--follow-link", process.execPath, `${name}:${INSIDE.node}`], explain);
  await step(["exec", name, INSIDE.node, "--version"], (said) => explainNoNode(order.image, said));
}

function imageLacks(image: string, what: string, detail: string) {
  return taskFault("unsupported", `The image ${image} lacks ${what}, which Aloft needs.`, {
    detail,
    next: "An image needs bash, coreutils, glibc 2.28 and libstdc++, as those of Debian and Ubuntu have.",
  });
}

function explainNoStart({ image, runOptions }: Pick<ContainerOrder, "image" | "runOptions">, detail: string) {
  if (/"\/bin\/bash".*(no such file|not found)/.test(detail)) return imageLacks(image, "bash", detail);
  if (/could not select device driver|no known GPU vendor|unresolvable CDI/i.test(detail)) {
    return machineFault("unsupported", "Docker has no NVIDIA runtime, so a container cannot use the GPUs.", {
      detail,
      next: "Install the NVIDIA Container Toolkit there, and restart Docker.",
    });
  }
  if (/unsatisfied condition: cuda/.test(detail)) {
    return machineFault(
      "unsupported",
      `The image ${image} needs a newer NVIDIA driver than the machine has.`,
      {
        detail,
        next: "Choose an image for an older CUDA.",
      },
    );
  }
  const message = `Docker could not start a container of ${image}.`;
  if (runOptions.length === 0)
    return machineFault("system", message, { detail, next: "Check Docker there." });
  return machineFault("invalid_request", message, { detail, next: "Check `docker.run_options`." });
}

export function explainNoNode(image: string, detail: string) {
  if (/libstdc\+\+\S*: cannot open|GLIBCXX_|CXXABI_/.test(detail))
    return imageLacks(image, "libstdc++", detail);
  const [, library] = /(\S+): cannot open shared object/.exec(detail) ?? [];
  if (library) {
    return machineFault("unsupported", `The machine's Node.js needs ${library}, which ${image} lacks.`, {
      detail,
      next: "Add that to the image, or use a Node.js from nodejs.org, which needs only glibc and libstdc++.",
    });
  }
  if (/GLIBC_|\/node"?: no such file|process caused.*no such file/.test(detail))
    return imageLacks(image, "glibc 2.28 or later", detail);
  return taskFault("unsupported", `Programs do not run in a container of ${image}.`, {
    detail,
    next: "Check that the image is built for the machine's processor, and has bash and coreutils.",
  });
}
