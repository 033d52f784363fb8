// stop, start, down and autostop.
import { DEFAULT_IDLE_MINUTES, type WaitFor } from "../../protocol/submission.ts";
import { type ChangeFlags, changeClusters } from "../change-clusters.ts";
import { usageError } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";

interface TeardownFlags extends ChangeFlags {
  graceful?: boolean;
  gracefulTimeout?: number;
  purge?: boolean;
  discardWrites?: boolean;
}

interface IdleFlags extends ChangeFlags {
  down?: boolean;
  waitFor?: WaitFor;
}

interface StartFlags extends IdleFlags {
  idleMinutesToAutostop?: number;
  retryUntilUp?: boolean;
  force?: boolean;
}

interface AutostopFlags extends IdleFlags {
  idleMinutes?: number;
  cancel?: boolean;
}

export function stop(ui: Ui, names: string[], flags: TeardownFlags): Promise<number> {
  return changeClusters(ui, names, flags, {
    kind: "stop",
    body: { graceful: flags.graceful, graceful_timeout: flags.gracefulTimeout },
    doing: "Stopping",
    done: "is stopped",
  });
}

export function down(ui: Ui, names: string[], flags: TeardownFlags): Promise<number> {
  return changeClusters(ui, names, flags, {
    kind: "down",
    body: {
      graceful: flags.graceful,
      graceful_timeout: flags.gracefulTimeout,
      purge: flags.purge,
      discard_writes: flags.discardWrites,
    },
    doing: "Terminating",
    done: "is removed",
  });
}

export function start(ui: Ui, names: string[], flags: StartFlags): Promise<number> {
  if (flags.down && flags.idleMinutesToAutostop === undefined) {
    throw usageError("--down needs --idle-minutes-to-autostop.");
  }
  return changeClusters(ui, names, flags, {
    kind: "start",
    body: {
      idle_minutes: flags.idleMinutesToAutostop,
      down: flags.down,
      wait_for: flags.waitFor,
      retry_until_up: flags.retryUntilUp,
      force: flags.force,
    },
    doing: "Starting",
    done: "is up",
    reasonToSkip: ({ name, status }) =>
      status === "UP" && !flags.force ? `Cluster ${name} is already up. --force starts it again.` : undefined,
  });
}

export function autostop(ui: Ui, names: string[], flags: AutostopFlags): Promise<number> {
  const minutes = flags.cancel ? -1 : (flags.idleMinutes ?? DEFAULT_IDLE_MINUTES);
  return changeClusters(ui, names, flags, {
    kind: "autostop",
    body: { idle_minutes: minutes, down: flags.down, wait_for: flags.waitFor },
    doing: minutes < 0 ? "Cancelling autostop on" : `Scheduling ${flags.down ? "autodown" : "autostop"} on`,
    done: "has its new autostop setting",
    reasonToSkip: ({ name, status }) =>
      status === "STOPPED" && !names.includes(name) ? `Skipping ${name}, which is stopped.` : undefined,
  });
}
