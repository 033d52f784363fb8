// What a task must pass before it becomes a version of a service. Nothing in it is silently ignored.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { errorMessage } from "../base/errors.ts";
import { isLoopbackHost } from "../base/hosts.ts";
import { admitFiles, loadSubmission, refuseUnbuilt, type Submitter } from "../clusters/admit.ts";
import { failure } from "../protocol/failure.ts";
import type { TaskSubmission } from "../protocol/submission.ts";
import type { VersionSpec } from "../state/service-records.ts";
import type { Service, Task } from "../task/types.ts";

/** They are all in one record, which each change to one of them writes again. */
const MAX_REPLICAS = 1000;

export type AdmittedService = Pick<VersionSpec, "task" | "rules" | "tls" | "tokenHash"> & {
  warnings: string[];
};

export async function admitService(
  submission: TaskSubmission,
  submitter: Submitter,
): Promise<AdmittedService> {
  const { kind, tasks, warnings } = loadSubmission(submission, submitter, { serving: true });
  const [task] = tasks;
  if (!task || kind !== "task")
    throw invalid("A service is one task, and this file has several.", "Keep one.");
  refuseUnbuilt({ "`pool`": task.pool !== null, "`managed_secrets`": task.managedSecrets.length > 0 });
  const { service } = task;
  if (!service?.port) {
    throw invalid(
      "The task has no `service` section.",
      "Add `service: {readiness_probe: /health, replicas: 1}`, and its port under `resources.ports`.",
    );
  }
  if (task.run === null && task.setup === null)
    throw invalid(
      "The task has no `run`, so nothing would serve.",
      "Give the command that starts the server.",
    );
  if (service.maxReplicas + service.overprovision > MAX_REPLICAS) {
    throw invalid(
      `A service can have at most ${MAX_REPLICAS} replicas, \`num_overprovision\` included.`,
      "Lower `replicas` or `max_replicas`.",
    );
  }
  admitFiles(task, submitter);

  const unused = {
    "`autostop`": task.autostop,
    "`job_recovery`": task.jobRecovery,
    "`outputs`": task.outputs,
    "`event_callback`": task.eventCallback,
    "`priority`": task.priority ?? task.priorityClass,
  };
  const notices = Object.entries(unused)
    .filter(([, value]) => value)
    .map(([field]) => `A service makes no use of ${field}, so that is ignored here.`);
  return {
    task,
    rules: { ...service, port: service.port },
    tls: await readTls(service, submission, submitter),
    tokenHash: hashToken(task, service),
    warnings: [...warnings, ...notices, ...exposureWarnings(service)],
  };
}

const invalid = (message: string, next: string) => failure("invalid_request", message, { next });

function exposureWarnings({ listen: { host }, tokenSecret, tls }: Service): string[] {
  if (isLoopbackHost(host)) return [];
  if (!tokenSecret)
    return [
      `Anyone who can reach ${host} can use this service. \`load_balancer.token_secret\` asks for a token.`,
    ];
  return tls ? [] : ["Without `service.tls`, the token crosses the network as plain text."];
}

type Access = Pick<VersionSpec, "tls" | "tokenHash">;

/** These take hold at once, whether or not the new version ever serves. */
export function accessWarnings(before: Access, after: Access): string[] {
  const warnings: string[] = [];
  if (before.tokenHash !== after.tokenHash) {
    warnings.push(
      after.tokenHash
        ? "This update sets a new token. Clients that do not send it are refused at once."
        : "This update has no `load_balancer.token_secret`, so the endpoint stops asking for a token.",
    );
  }
  if (before.tls && !after.tls)
    warnings.push("This update has no `service.tls`, so the endpoint changes from https to http.");
  if (!before.tls && after.tls) warnings.push("This update changes the endpoint from http to https.");
  return warnings;
}

function hashToken({ secrets }: Task, { tokenSecret }: Service): string | null {
  if (tokenSecret === null) return null;
  const token = secrets[tokenSecret] ?? "";
  if (/^[!-~]+$/.test(token)) return createHash("sha256").update(token).digest("hex");
  throw invalid(
    `The secret ${tokenSecret} cannot be a bearer token.`,
    "Give it a value of printable ASCII characters, with no spaces.",
  );
}

async function readTls(
  { tls }: Service,
  { tls: sent }: TaskSubmission,
  { isRemote }: Submitter,
): Promise<VersionSpec["tls"]> {
  if (!tls) return null;
  if (isRemote && !sent) {
    throw failure("invalid_request", "The key and certificate of `service.tls` were not sent.", {
      code: "not_uploaded",
      next: "A remote server reads no path of its own for a task. Aloft's CLI and SDK send the files.",
    });
  }
  const { createSecureContext } = await import("node:tls");
  try {
    const pair = sent ?? { key: readFileSync(tls.keyFile, "utf8"), cert: readFileSync(tls.certFile, "utf8") };
    if (!pair.key || !pair.cert) throw new Error("A file is empty.");
    createSecureContext(pair);
    return pair;
  } catch (error) {
    throw failure("invalid_request", "The key and certificate of `service.tls` cannot be used.", {
      detail: errorMessage(error),
      next: "Give a matching pair of PEM files, with no passphrase.",
    });
  }
}
