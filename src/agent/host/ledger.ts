// Who holds which of a host's GPUs. A claim is a symlink, `gpu-N`, to the folder of the node that holds it,
// and lapses when that folder is gone. Every installation and account on the host shares one ledger.
import {
  chmodSync,
  lutimesSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  rmSync,
  statSync,
  symlinkSync,
} from "node:fs";
import { join } from "node:path";
import { errorCode, ifExists } from "../../base/errors.ts";
import { whileLocked } from "../../base/lock.ts";
import { failure } from "../../protocol/failure.ts";

const LOCK_TIMEOUT_MS = 30_000;
const claimPath = (ledger: string, device: number) => join(ledger, `gpu-${device}`);

/** Each claimed device and the folder of its holder. */
function readClaims(ledger: string): Map<number, string> {
  const claims = new Map<number, string>();
  for (const name of ifExists(() => readdirSync(ledger)) ?? []) {
    const holder = /^gpu-\d+$/.test(name) ? ifExists(() => readlinkSync(join(ledger, name))) : undefined;
    if (holder !== undefined) claims.set(Number(name.slice("gpu-".length)), holder);
  }
  return claims;
}

function hasLapsed(holder: string): boolean {
  try {
    statSync(holder);
    return false;
  } catch (error) {
    // Another account's folder may be closed to us, which says nothing about it.
    return errorCode(error) === "ENOENT";
  }
}

export function claimedDevices(ledger: string): number[] {
  return [...readClaims(ledger)].filter(([, holder]) => !hasLapsed(holder)).map(([device]) => device);
}

/** Claims `count` of the candidates, or none. What `holder` already has counts, so this is safe to repeat. */
export async function claimDevices(
  ledger: string,
  holder: string,
  count: number,
  candidates: number[],
): Promise<number[]> {
  return changeLedger(ledger, () => {
    const claims = readClaims(ledger);
    const held = candidates.filter((device) => claims.get(device) === holder);
    const free = candidates.filter((device) => {
      const other = claims.get(device);
      return other === undefined || (hasLapsed(other) && removeClaim(ledger, device));
    });
    if (held.length + free.length < count) {
      const available = held.length + free.length;
      throw failure(
        "capacity",
        `Only ${available} of the ${candidates.length} GPUs are free, and ${count} are needed.`,
        {
          scope: { place: "zone", shape: "same" },
          next: "Remove a cluster that holds them, or wait for them with `--retry-until-up`.",
        },
      );
    }
    const taken = free.slice(0, Math.max(0, count - held.length));
    for (const device of taken) symlinkSync(holder, claimPath(ledger, device));
    return [...held, ...taken].sort((a, b) => a - b);
  });
}

export async function releaseDevices(ledger: string, holder: string): Promise<void> {
  if (![...readClaims(ledger).values()].includes(holder)) return;
  await changeLedger(ledger, () => {
    for (const [device, other] of readClaims(ledger)) {
      if (other === holder) removeClaim(ledger, device);
    }
  });
}

/** Systems clear old entries out of their temporary folders. */
export function keepClaimsFresh(ledger: string, holder: string): void {
  const now = new Date();
  for (const [device, other] of readClaims(ledger)) {
    if (other === holder) lutimesSync(claimPath(ledger, device), now, now);
  }
}

function removeClaim(ledger: string, device: number): boolean {
  try {
    rmSync(claimPath(ledger, device), { force: true });
    return true;
  } catch {
    return false; // Only its own account can remove it.
  }
}

async function changeLedger<T>(ledger: string, change: () => T): Promise<T> {
  if (mkdirSync(ledger, { recursive: true }) !== undefined) chmodSync(ledger, 0o1777);
  return whileLocked(ledger, change, (waitedMs) => {
    if (waitedMs > LOCK_TIMEOUT_MS)
      throw failure("transient", `Another process keeps the GPU ledger ${ledger} locked.`);
  });
}
