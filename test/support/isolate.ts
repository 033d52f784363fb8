// Runs before every test file, so that no test can reach the developer's home, settings or accounts.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll } from "vitest";

const PERSONAL =
  /^(SKYPILOT_|ALOFT_(HOME|ENDPOINT|TOKEN|CA_FILE|DATABASE_URL)$|ALOFT_REPLICA|PG[A-Z]+$|ALOFT_CATALOG|AWS_|AZURE_|GOOGLE_|CLOUDSDK_|GCLOUD_|GIT_|XDG_|KUBECONFIG$|KUBERNETES_|SSH_AUTH_SOCK$)/;
// The certificate list doubles the start-up time of every Node.js process.
const DISTORTING = /^(NODE_EXTRA_CA_CERTS|NO_COLOR|FORCE_COLOR|CUDA_VISIBLE_DEVICES)$/;
const PROXY = /^(https?|no)_proxy$/i;

for (const name of Object.keys(process.env)) {
  if (PERSONAL.test(name) || DISTORTING.test(name) || PROXY.test(name)) delete process.env[name];
}

const home = mkdtempSync(join(tmpdir(), "aloft-test-home-"));
process.env.HOME = home;
// An empty folder, so that no prices are downloaded unless a test clears this and names its own mirror.
process.env.ALOFT_CATALOG_DIR = join(home, "no-catalog");
process.env.AWS_EC2_METADATA_DISABLED = "true";
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
process.env.NO_GCE_CHECK = "true";

afterAll(() => rmSync(home, { recursive: true, force: true }));
