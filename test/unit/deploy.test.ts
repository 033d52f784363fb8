import { execFileSync } from "node:child_process";
import { createHash, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { chmodSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { connect, createServer } from "node:tls";
import { expect, onTestFinished, test, vi } from "vitest";
import { SERVER_LABEL } from "../../src/base/hosted-server.ts";
import { makeCertificate, stillServes } from "../../src/cli/deploy/certificate.ts";
import { planListener } from "../../src/cli/deploy/install.ts";
import { assertReachable } from "../../src/cli/deploy/log-in.ts";
import { Packager } from "../../src/cli/deploy/package.ts";
import { allLabels } from "../../src/providers/vm/labels.ts";
import { scratch, writeFiles } from "../support/scratch.ts";

const YEAR_MS = 365 * 86_400_000;

test("a certificate is trusted by whoever pins it, and for its own names only", async () => {
  const { certificate, key } = makeCertificate(["a.example", "127.0.0.1", "2001:db8::7"]);
  const server = createServer({ cert: certificate, key }, (socket) => socket.end()).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const { port } = server.address();
  const shake = (options) => once(connect({ host: "127.0.0.1", port, ...options }).resume(), "secureConnect");
  await shake({ ca: certificate });
  await expect(shake({ ca: certificate, servername: "b.example" })).rejects.toThrow("altnames");
  await expect(shake({ ca: makeCertificate(["127.0.0.1"]).certificate })).rejects.toThrow("self-signed");

  const hosts = ["a.example", "2001:db8:0::7", "b.example", "127.0.0.2"];
  expect(hosts.map((host) => stillServes(certificate, host))).toEqual([true, true, false, false]);
  expect(stillServes(certificate, "a.example", Date.now() + 9.5 * YEAR_MS)).toBe(false);
  const late = new X509Certificate(makeCertificate(["a"], Date.UTC(2045, 5)).certificate);
  expect([late.validFrom, late.validTo].map((time) => new Date(time).getUTCFullYear())).toEqual([2045, 2055]);
});

test("a mistaken address can be taken back, and an admin's port and certificate stay", () => {
  const node = { folder: "/home/u", settings: "", certificates: {} };
  function deploy(host, port = undefined) {
    const listener = planListener(node, host, port);
    for (const [path, text] of Object.entries(listener.files)) {
      if (path.endsWith(".yaml")) node.settings = text;
      if (path.endsWith(".pem")) node.certificates[basename(path)] = text;
    }
    return listener;
  }
  const { certificate } = deploy("a.example", 8443);
  expect(deploy("a.example")).toMatchObject({
    endpoint: "https://a.example:8443",
    certificate,
    isChanged: false,
  });
  expect(deploy("a.exmaple")).toMatchObject({ isChanged: true });
  expect(deploy("a.example")).toMatchObject({ certificate });

  node.settings = "tls: {cert_file: own.pem, key_file: own.key}";
  expect(deploy("::1")).toMatchObject({ endpoint: "https://[::1]:46590", certificate: undefined });
  expect(node.settings).toContain("own.pem");
});

test("the label that marks a server's cluster is one that clouds take", () => {
  const labels = { [SERVER_LABEL]: "true" };
  const strictest = { maxCount: 50, key: /^[a-z][a-z0-9_-]{0,62}$/, value: /^[a-z0-9_-]*$/ };
  expect(allLabels({ clusterName: "s", offer: {}, labels }, {}, "gcp", strictest)).toMatchObject(labels);
});

test("a port that cannot be reached is explained, with the ways around it", async () => {
  const closed = createServer().listen(0, "127.0.0.1");
  await once(closed, "listening");
  const { port } = closed.address();
  closed.close();
  const { failure } = await assertReachable({ endpoint: `https://127.0.0.1:${port}` }, { name: "s" }).catch(
    (error) => error,
  );
  expect(failure.detail).toContain("refuses connections");
  expect(failure.next).toContain(`aloft port-forward s ${port}`);
});

test("another platform's binding is fetched with npm once, and only if it is the pinned one", async () => {
  const root = scratch();
  writeFiles(root, {
    "bin/aloft": "",
    "package.json": "{}",
    "node_modules/libsql/index.js": "",
    "node_modules/detect-libc/index.js": "",
    "node_modules/@neon-rs/load/index.js": "",
    "node_modules/@libsql/darwin-arm64/index.node": "",
    "registry/package/index.node": "arm",
    "tools/npm": `#!/bin/sh\n[ "$*" = "pack --ignore-scripts @libsql/linux-arm64-gnu@1.0.0" ] && cp ${root}/served.tgz .\n`,
  });
  chmodSync(join(root, "tools/npm"), 0o755);
  vi.stubEnv("PATH", `${root}/tools:${process.env.PATH}`);
  onTestFinished(() => void vi.unstubAllEnvs());
  const genuine = execFileSync("tar", ["-czf", "-", "-C", join(root, "registry"), "package"]);
  const integrity = `sha512-${createHash("sha512").update(genuine).digest("base64")}`;
  const pins = { "@libsql/linux-arm64-gnu": { version: "1.0.0", integrity } };
  writeFiles(root, { "dist/bindings.json": JSON.stringify(pins) });
  const packager = new Packager(root, join(root, "home"));
  const serve = (bytes) => writeFileSync(join(root, "served.tgz"), bytes);

  await expect(packager.pack("linux-s390x-gnu")).rejects.toThrow("libsql has no build for it");
  await expect(packager.pack("linux-arm64-gnu")).rejects.toThrow("could not be fetched");
  serve("something else");
  await expect(packager.pack("linux-arm64-gnu")).rejects.toThrow("not the one that Aloft was built with");
  serve(genuine);
  await packager.binding("linux-arm64-gnu");
  serve("not asked for again");
  const names = String(execFileSync("tar", ["-tzf", "-"], { input: await packager.pack("linux-arm64-gnu") }));
  expect(names.match(/\S*index\.node/g)).toEqual(["./node_modules/@libsql/linux-arm64-gnu/index.node"]);
});
