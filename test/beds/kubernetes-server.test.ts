// deploy/Containerfile in a real Docker, and the image that it gives under deploy/kubernetes's manifests.
import { chmodSync, cpSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { ROOT } from "../support/installation.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { run } from "./bed.ts";
import { dockerBed } from "./docker-bed.ts";
import { kubectl, NODE, onNode, SMALL } from "./kubernetes-bed.ts";

const { docker } = dockerBed({ isEmpty: true });
const IMAGE = "localhost/aloft/server:test";
const IMAGES = join(process.env.ALOFT_K8S_TOOLS ?? "/var/tmp/aloft-k8s-tools", "images", "all.tar");
const LIBSQL = ["libsql", `@libsql/linux-${process.arch}-gnu`, "@neon-rs/load", "detect-libc"];

/** The bed has no registry and no network, so Node's image is the bed's Debian, already holding what is fetched. */
async function standInBase(folder) {
  const root = join(folder, "root");
  writeFiles(root, {
    "usr/local/bin/apt-get": "#!/bin/sh\n",
    "usr/local/bin/npm": '#!/bin/sh\n[ "$1" != install ] || mv /opt/fetched node_modules\n',
  });
  for (const name of ["apt-get", "npm"]) chmodSync(join(root, "usr/local/bin", name), 0o755);
  cpSync(process.execPath, join(root, "usr/local/bin/node"));
  for (const name of LIBSQL) {
    cpSync(realpathSync(join(ROOT, "node_modules", name)), join(root, "opt/fetched", name), {
      recursive: true,
    });
  }
  const script = `tar -xf "$0" debian.tar pause.tar; tar -xf pause.tar -C root/usr/local/bin
    cd root; tar -rf ../debian.tar usr/local/bin/* opt/*`;
  await run("bash", ["-ec", script, IMAGES], { cwd: folder });
  await docker("import", "--change", "ENV PATH=/usr/local/bin:/usr/bin", join(folder, "debian.tar"), "node");
}

async function buildImage() {
  const folder = scratch();
  await standInBase(folder);
  const context = join(folder, "context");
  for (const name of ["bin", "dist", "deploy", "package.json"]) {
    cpSync(join(ROOT, name), join(context, name), { recursive: true });
  }
  const flags = ["--network=none", "--build-arg=BASE=node", `--tag=${IMAGE}`];
  await docker("build", ...flags, "--file", join(context, "deploy/Containerfile"), context);
  await docker("save", "--output", join(folder, "image.tar"), IMAGE);
  await onNode("ctr", "-n", "k8s.io", "images", "import", join(folder, "image.tar"));
}

function manifest(...names) {
  const text = names.map((name) => readFileSync(join(ROOT, "deploy/kubernetes", name), "utf8")).join("---\n");
  const items = parseAllDocuments(text.replaceAll("IMAGE", IMAGE)).map((document) => document.toJS());
  return { apiVersion: "v1", kind: "List", items };
}

/** The bed has no provisioner. */
function disk(path) {
  const onTheNode = { matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values: [NODE] }] };
  return {
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name: "aloft-server" },
    spec: {
      capacity: { storage: "50Gi" },
      accessModes: ["ReadWriteOnce"],
      local: { path },
      nodeAffinity: { required: { nodeSelectorTerms: [onTheNode] } },
    },
  };
}

test("the image is healthy in Docker, and in Kubernetes launches pods and keeps its state", async () => {
  await buildImage();
  await docker("run", "--detach", "--name=server", "--network=none", "--health-interval=300ms", IMAGE);
  await until(
    async () => (await docker("inspect", "-f", "{{.State.Health.Status}}", "server")) === "healthy",
  );
  expect(await docker("exec", "server", "id", "-un")).toBe("aloft");
  await docker("stop", "server");
  expect(await docker("inspect", "-f", "{{.State.ExitCode}}", "server")).toBe("0");

  const here = (...args) => kubectl("-n", "aloft", ...args);
  const aloft = (...args) => here("exec", "aloft-0", "--", "aloft", ...args);
  const isReady = () => here("get", "pod/aloft-0", "-o", "jsonpath={.status.containerStatuses[0].ready}");
  const untilReady = () => until(async () => (await isReady().catch(String)) === "true", 120_000, 250);
  const volume = disk(scratch());
  const all = manifest("common.yaml", "single.yaml", "ingress.yaml");
  // As in every test, there is no metadata service to look for.
  const stringData = { AWS_EC2_METADATA_DISABLED: "true", NO_GCE_CHECK: "true" };
  const metadata = { name: "aloft-credentials", namespace: "aloft" };
  all.items.splice(1, 0, { apiVersion: "v1", kind: "Secret", metadata, stringData });
  onTestFinished(async () => {
    await kubectl("delete", "--wait=false", "-f", "-", { ...all, items: [...all.items, volume] });
    await here("wait", "--for=delete", "pod/aloft-0");
  });
  await kubectl("apply", "-f", "-", volume);
  await kubectl("apply", "-f", "-", all);
  await untilReady();
  expect(await here("exec", "aloft-0", "--", "printenv", "NO_GCE_CHECK")).toBe("true");

  // From here on as a teammate does, through the Service.
  const token = await aloft("tokens", "create");
  const address = await here("get", "service/aloft", "-o", "jsonpath={.spec.clusterIP}");
  const login = [`ALOFT_ENDPOINT=http://${address}:46590`, `ALOFT_TOKEN=${token}`, `ALOFT_HOME=${scratch()}`];
  const remotely = (...args) => onNode("env", ...login, process.execPath, join(ROOT, "bin/aloft"), ...args);
  expect(await remotely("launch", "-y", "-c", "c", "--infra", "k8s", ...SMALL, "echo $((6 * 7))")).toContain(
    "42",
  );
  expect(await kubectl("-n", "aloft-jobs", "get", "pods", "-o", "name")).toMatch(/^pod\/c-\S+$/);
  expect(await remotely("check", "-v", "kubernetes")).not.toMatch(/right to/i);

  await here("delete", "pod/aloft-0");
  await untilReady();
  expect(await remotely("logs", "c", "1")).toContain("42");
  await remotely("down", "-y", "c");

  const replicas = manifest("replicas.yaml");
  for (const item of replicas.items) item.metadata.name += "-dry";
  await kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", replicas);
});
