// A user's way into the stand-in: a login, a catalog and the endpoints.
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { Catalog } from "../../../src/catalog/catalog.ts";
import { createGcpProvider } from "../../../src/providers/gcp/provider.ts";
import { driver } from "../conformance.ts";
import { priceList } from "../prices.ts";
import { scratch, writeFiles } from "../scratch.ts";
import { Cloud } from "./cloud.ts";

const inZone = (zone, markup) =>
  [
    ["n2-standard-8,,,8,32", 0.4],
    ["n2-standard-32,,,32,128", 1.6],
    ["n4-standard-8,,,8,32", 2],
    ["n1-highmem-8,,,8,52", 0.5],
    ["t2a-standard-8,,,8,32", 0.3],
    ["g2-standard-4,,,4,16", 0.2],
    ["a3-highgpu-8g,,,208,1872", 10],
    [",L4,1,,", 0.5],
    [",V100,1,,", 2],
    [",H100,8,,", 80],
    [",tpu-v2-8,1,,", 4],
    [",tpu-v4-16,1,,", 24],
    [",tpu-v5litepod-16,1,,", 20],
  ].map(
    ([machine, price]) => `${machine},${price * markup},${(price * markup) / 4},${zone.slice(0, -2)},${zone}`,
  );

const PRICES = priceList(
  ...inZone("us-central1-a", 1),
  ...inZone("us-central1-b", 1),
  ...inZone("europe-west4-a", 1.25),
);

export const loginFile = (refreshToken) =>
  JSON.stringify({
    type: "authorized_user",
    client_id: "id",
    client_secret: "secret",
    refresh_token: refreshToken,
  });

async function serveOnLoopback(handler) {
  const server = createServer(handler);
  // On a busy machine, the default of 5 s can close a connection just as it is used again.
  server.keepAliveTimeout = 300_000;
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** For tests that log in to no machine. */
function hollowHosts() {
  let count = 0;
  const nothing = async () => {};
  return { add: () => ({ ip: `192.0.2.${++count}`, start: nothing, stop: nothing, destroy: nothing }) };
}

export async function gcpAccount({ hosts = hollowHosts(), serve = serveOnLoopback } = {}) {
  const cloud = new Cloud(hosts);
  onTestFinished(() => expect(cloud.violations).toEqual([]));
  const url = await serve(cloud.handler);
  const folder = scratch();
  writeFiles(folder, {
    "catalog/gcp/vms.csv": PRICES,
    "gcloud/application_default_credentials.json": loginFile(cloud.refreshToken),
    "gcloud/configurations/config_default": `[core]\nproject = ${cloud.project}\n`,
  });
  const env = {
    ALOFT_CATALOG_DIR: join(folder, "catalog"),
    CLOUDSDK_CONFIG: join(folder, "gcloud"),
    CLOUDSDK_AUTH_TOKEN_HOST: `${url}/token`,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE: `${url}/compute/v1/`,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU: `${url}/`,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM: `${url}/iam/`,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER: `${url}/manager/`,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE: `${url}/storage/v1/`,
    NO_GCE_CHECK: "true",
    METADATA_SERVER_DETECTION: "none",
  };
  return { cloud, env, url };
}

export async function gcpDriver({ gcp = {}, agent = undefined, ...options } = {}) {
  const account = await gcpAccount(options);
  const home = scratch();
  const catalog = new Catalog(home);
  const provider = createGcpProvider({ home, catalog, agent }, account.env);
  const base = driver(provider, {
    gcp,
    catalog: { dir: account.env.ALOFT_CATALOG_DIR },
    provision: { ssh_timeout: 3 },
  });
  return { ...base, ...account };
}
