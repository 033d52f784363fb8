import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { createKubernetesProvider } from "../../src/providers/kubernetes/provider.ts";
import { machinesAreBare } from "../support/bare-machines.ts";
import { builtAgent, conformance, driver } from "../support/conformance.ts";
import { scratch, writeFiles } from "../support/scratch.ts";
import { GPU_LABEL, image, kubeconfig, labelNode, namespace, setDevices } from "./kubernetes-bed.ts";

conformance("kubernetes", async () => {
  const space = await namespace();
  await labelNode({ [GPU_LABEL]: "h100" });
  await setDevices("nvidia.com/gpu", 4, 8);
  const home = scratch();
  writeFiles(home, { kubeconfig: kubeconfig({ bed: { namespace: space.name } }) });
  vi.stubEnv("KUBECONFIG", join(home, "kubeconfig"));
  onTestFinished(() => void vi.unstubAllEnvs());

  const provider = createKubernetesProvider({ home, agent: builtAgent() });
  const small = (request) => ({ ...request, cpus: request.cpus ?? { amount: 0.1, atLeast: false } });
  const offers = (request, ...rest) => provider.offers(small(request), ...rest);
  const containers = [{ image: image(machinesAreBare() ? "base" : "node") }];
  return driver({ ...provider, offers }, { kubernetes: { pod_config: { spec: { containers } } } });
});
