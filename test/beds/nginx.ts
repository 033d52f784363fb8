import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { writeCertificate } from "../support/certificate.ts";
import { scratch } from "../support/scratch.ts";
import { until } from "../support/until.ts";
import { listening } from "../support/wire.ts";

/**
 * nginx with TLS, serving `upstream` below /aloft, and below /plain with no upgrades.
 * Its buffering is left on, and it drops whatever is quiet for `idleSeconds`.
 */
export async function nginx(upstream, { idleSeconds }) {
  const folder = scratch();
  writeCertificate(folder);
  const placeholder = createServer();
  const port = await listening(placeholder);
  await once(placeholder.close(), "close");
  const temporaries = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (kind) => `${kind}_temp_path ${kind};`,
  );
  const config = `daemon off; master_process off; pid nginx.pid;
    events {}
    http {
      access_log access.log; ${temporaries.join(" ")}
      map $http_upgrade $connection_upgrade { websocket upgrade; default close; }
      server {
        listen 127.0.0.1:${port} ssl;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        proxy_http_version 1.1;
        location /plain/ { proxy_pass ${upstream}/; }
        location /aloft/ {
          proxy_pass ${upstream}/;
          proxy_set_header Host $http_host;
          proxy_set_header Upgrade $http_upgrade;
          proxy_set_header Connection $connection_upgrade;
          location ~ ^/aloft(/.*/log)$ { proxy_pass ${upstream}$1$is_args$args; proxy_read_timeout ${idleSeconds}s; }
        }
      }
    }`;
  writeFileSync(join(folder, "nginx.conf"), config);
  const args = ["-p", folder, "-c", "nginx.conf", "-e", "error.log"];
  const server = spawn("/usr/sbin/nginx", args, { stdio: ["ignore", "ignore", "inherit"] });
  onTestFinished(() => void server.kill("SIGKILL"));
  await until(() => {
    if (server.exitCode !== null) throw new Error("nginx did not start.");
    return existsSync(join(folder, "nginx.pid"));
  });
  return { port, caFile: join(folder, "cert.pem"), accessLog: join(folder, "access.log") };
}
