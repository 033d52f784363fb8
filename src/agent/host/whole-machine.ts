// The life of a node that has its machine to itself. Its folder is the login account's real home.
import { execFile } from "node:child_process";
import { mkdirSync, rmSync } from "node:fs";
import { userInfo } from "node:os";
import { isDeepStrictEqual, promisify } from "node:util";
import { readTextIfExists, writeAtomically } from "../../base/files.ts";
import { whileLocked } from "../../base/lock.ts";
import { bootId } from "../../base/process-identity.ts";
import { quote, quoteAll } from "../../base/shell.ts";
import { failure } from "../../protocol/failure.ts";
import { type NodeSpec, newManifest, nodeLayout, readManifest, writeManifest } from "../node-folder.ts";
import { nodeIsGone } from "./nodes.ts";
import { type AgentProgram, endAgent } from "./reach-agent.ts";

const LOCK_TIMEOUT_MS = 60_000;

/** Makes the node, unless it is there. Connections may race to do so. */
export async function settle(home: string, spec: NodeSpec, program: AgentProgram): Promise<void> {
  const layout = nodeLayout(home);
  await changeNode(home, async () => {
    const found = readManifest(home);
    if (found && found.id !== spec.id && isDeepStrictEqual(found.owner, spec.owner)) {
      throw failure("unreachable", `Another node, ${found.id}, answered in place of ${spec.id}.`, {
        next: "Run `aloft status --refresh`.",
      });
    }
    const isNew = found?.id !== spec.id;
    if (isNew) {
      // An image that was made from a node holds that node's jobs and autostop.
      await endAgent(layout);
      rmSync(layout.state, { recursive: true, force: true });
      mkdirSync(layout.state, { mode: 0o700 });
      mkdirSync(layout.workdir, { recursive: true });
      await wakeAtBoot(layout.wake);
    }
    const wake = `exec ${quoteAll([process.execPath, program.file, "wake", home])} </dev/null\n`;
    if (readTextIfExists(layout.wake) !== wake) writeAtomically(layout.wake, wake);
    if (!isNew) return;
    const devices = spec.gpus?.candidates ?? [];
    writeManifest(home, newManifest(spec, { devices, starts: 0 }));
  });
  await countBoot(home);
}

/** Each boot is a new start, so that an autostop which has done its work is not taken up again. */
export function countBoot(home: string): Promise<void> {
  return changeNode(home, async () => {
    const manifest = readManifest(home);
    if (!manifest) throw nodeIsGone(home);
    const { boot } = nodeLayout(home);
    if (readTextIfExists(boot) === bootId()) return;
    writeManifest(home, { ...manifest, starts: manifest.starts + 1 });
    writeAtomically(boot, bootId());
  });
}

/** With no server to reconnect, a reboot would otherwise be the end of autostop. */
async function wakeAtBoot(wakeFile: string): Promise<void> {
  const user = userInfo().username;
  const unit = `[Unit]
Description=Aloft's agent
After=network-online.target
ConditionPathExists=${wakeFile}
[Service]
Type=oneshot
RemainAfterExit=yes
User=${user}
ExecStart=/bin/bash -l ${wakeFile}
[Install]
WantedBy=multi-user.target`;
  const line = `runuser -l ${quoteAll([user, "-c", `bash ${quote(wakeFile)}`])} >/dev/null 2>&1 &`;
  const script = `set -e
if [ -d /run/systemd/system ]; then
  echo ${quote(unit)} >/etc/systemd/system/aloft-agent.service
  systemctl enable --quiet aloft-agent.service
  # Otherwise the account's shared memory is removed whenever its last login ends.
  loginctl enable-linger ${quote(user)} || true
else
  [ -s /etc/rc.local ] || echo '#!/bin/sh' >/etc/rc.local
  grep -qxF ${quote(line)} /etc/rc.local || echo ${quote(line)} >>/etc/rc.local
  chmod 755 /etc/rc.local
fi`;
  await promisify(execFile)("sudo", ["-n", "sh", "-c", script]).catch((error) => {
    throw failure("system", "The agent could not be set to start at boot, which autostop depends on.", {
      detail: String(error.stderr || error.code).trim(),
      next: "Use an image that has `sudo`.",
    });
  });
}

function changeNode(home: string, work: () => Promise<void>): Promise<void> {
  // Outside the node's state, which may be replaced meanwhile.
  const folder = `${nodeLayout(home).state}.lock`;
  return whileLocked(folder, work, (waitedMs) => {
    if (waitedMs > LOCK_TIMEOUT_MS) throw failure("transient", `Another process keeps ${folder} locked.`);
  });
}
