import { readdirSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { ifExists } from "../../base/errors.ts";
import { homeLayout } from "../../base/home.ts";
import { lockHolder } from "../../base/lock.ts";
import { livePid, processIdentity } from "../../base/process-identity.ts";

const PORT_PATIENCE_MS = 3000;

const namesIn = (folder: string) => ifExists(() => readdirSync(folder)) ?? [];

/**
 * Ends the load balancers that other replicas started, which would go on routing by their last orders.
 * One stops when its folder is removed, on whichever machine it is. Those on this one must first give up their ports.
 */
export async function endOtherBalancers(home: string): Promise<void> {
  const { replicas, balancers: own } = homeLayout(home);
  const all = ["", ...namesIn(replicas).map(decodeURIComponent)].map(
    (name) => homeLayout(home, name).balancers,
  );
  const others = all.filter((folder) => folder !== own);
  const here = others
    .flatMap((folder) => namesIn(folder).map((service) => lockHolder(join(folder, service, "lock"))))
    .flatMap((pid) => (pid && processIdentity(pid)) || []);
  for (const folder of others) await rm(folder, { recursive: true, force: true, maxRetries: 3 });
  const deadline = performance.now() + PORT_PATIENCE_MS;
  while (here.some(livePid) && performance.now() < deadline) await setTimeout(20);
}
