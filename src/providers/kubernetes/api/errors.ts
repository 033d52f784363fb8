// Turns what an API server says, or its silence, into failures. Pure.
import type { IncomingHttpHeaders } from "node:http";
import * as z from "zod";
import { errorCode, errorMessage } from "../../../base/errors.ts";
import { quote } from "../../../base/shell.ts";
import { AloftError, type Failure, type FailureClass } from "../../../protocol/failure.ts";
import { SHAPE_IN_REGION, WHOLE_REGION } from "../../../protocol/scopes.ts";

/** A context is its offers' region. */
export const WHOLE_CONTEXT = WHOLE_REGION;
const MAX_DETAIL_LENGTH = 600;

/** What was asked of the API server, in the words of RBAC. */
export interface Attempt {
  context: string;
  /** Null for what lies outside every namespace, or is asked across them all. */
  namespace: string | null;
  verb: string;
  resource: string;
  name?: string | undefined;
}

/** An answer other than success. Callers that expect one, such as 404, test `status`. */
export class ApiError extends AloftError {
  readonly status: number;

  constructor(status: number, failure: Failure) {
    super(failure);
    this.status = status;
  }
}

export function statusOf(error: unknown): number | undefined {
  return error instanceof AloftError && "status" in error ? Number(error.status) : undefined;
}

/** For a `catch` that turns these answers into undefined. A 403 counts only if it means a missing right. */
export function tolerate(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    const status = statusOf(error) ?? 0;
    const isOtherRefusal = status === 403 && (error as ApiError).failure.class !== "permission";
    if (!statuses.includes(status) || isOtherRefusal) throw error;
    return undefined;
  };
}

export function kubectl(where: { context: string; namespace?: string | null }, command: string): string {
  const word = (text: string) => (/^[\w@%+=:,./-]+$/.test(text) ? text : quote(text));
  const namespace = where.namespace ? ` -n ${word(where.namespace)}` : "";
  return `\`kubectl ${command} --context ${word(where.context)}${namespace}\``;
}

function describe({ verb, resource, name, namespace }: Attempt): string {
  return `${verb} ${resource}${name ? ` ${name}` : ""}${namespace ? ` in namespace ${namespace}` : ""}`;
}

const debugWith = ({ context }: Attempt) =>
  `Check the cluster, and your way to it, with ${kubectl({ context }, "get nodes")}.`;

const statusSchema = z.object({ message: z.string() });

function wordsOf(status: number, body: string): string {
  let words: string;
  try {
    words = statusSchema.parse(JSON.parse(body)).message;
  } catch {
    // A proxy's page, or nothing.
    words = `HTTP ${status} ${body.includes("<") ? "" : body.replace(`${status}`, "")}`;
  }
  return words.replace(/\s+/g, " ").trim().slice(0, MAX_DETAIL_LENGTH);
}

export function refusal(attempt: Attempt, status: number, headers: IncomingHttpHeaders, body: string) {
  const detail = wordsOf(status, body);
  const { context, namespace } = attempt;
  const what = describe(attempt);
  const error = (
    kind: FailureClass,
    message: string,
    next?: string,
    scope: Failure["scope"] = WHOLE_CONTEXT,
  ) => new ApiError(status, { class: kind, message, detail, next, scope });

  const isFromProxy = status === 403 && headers["cf-ray"] !== undefined && !body.includes('"Status"');
  // A quota that two requests update at once answers 409, and a new one is unknown for a moment.
  const isPassing = /status unknown for quota|cannot be fulfilled|object is being deleted/.test(detail);
  const isWebhookDenial = /admission webhook .* denied|AdmissionPolicy .* denied|violates PodSecurity/.test(
    detail,
  );
  if (!isWebhookDenial && (status === 429 || status === 408 || status >= 500 || isFromProxy || isPassing)) {
    const message = `Kubernetes context ${context} kept failing to ${what}.`;
    return error("transient", message, debugWith(attempt));
  }
  if (status === 401) {
    const next = `Log in again, and check with ${kubectl({ context }, "auth whoami")}.`;
    return error("auth", `Kubernetes context ${context} does not accept your credentials.`, next);
  }
  if (status === 403 && detail.includes("exceeded quota")) {
    const next = `Ask for less, end other work there, or have the quota raised: ${kubectl(attempt, "describe resourcequota")}.`;
    const message = `Namespace ${namespace} of Kubernetes context ${context} has too little quota left.`;
    return error("quota", message, next, SHAPE_IN_REGION);
  }
  if (status === 403 && detail.includes("failed quota")) {
    const next =
      "Set `kubernetes.set_pod_resource_limits: true`, or give what the quota names in `pod_config`.";
    return error(
      "invalid_request",
      `The quota of namespace ${namespace} needs settings that the pod lacks.`,
      next,
    );
  }
  const lacksRight = /cannot \w+ resource|RBAC|^HTTP 403/.test(detail) || attempt.verb !== "create";
  if (status === 403 && lacksRight && !isWebhookDenial) {
    const next = "`aloft check kubernetes` lists the rights that are missing.";
    return error("permission", `You may not ${what} on Kubernetes context ${context}.`, next);
  }
  if (status === 404 && /^namespaces ".*" not found/.test(detail)) {
    const next = "Create it, or set `kubernetes.namespace` to one that exists.";
    return error("invalid_request", `Kubernetes context ${context} has no namespace ${namespace}.`, next);
  }
  if (status === 404) {
    // A proxy's own 404 must not be taken to mean that the object is gone.
    if (body.includes('"Status"'))
      return error("not_found", `Kubernetes context ${context} could not ${what}.`);
    const message = `What answers for Kubernetes context ${context} is not an API server.`;
    return new ApiError(0, {
      class: "unreachable",
      message,
      detail,
      next: debugWith(attempt),
      scope: WHOLE_CONTEXT,
    });
  }
  if (status === 410)
    return error("eventual_consistency", `Kubernetes context ${context} could not ${what}.`);
  if (isWebhookDenial || [400, 403, 409, 413, 422].includes(status)) {
    const next = "Correct the task, or `kubernetes.pod_config` and `custom_metadata`, as the reason asks.";
    return error("invalid_request", `Kubernetes context ${context} refused to ${what}.`, next);
  }
  return error("unrecognized", `Kubernetes context ${context} could not ${what}.`, debugWith(attempt));
}

const UNTRUSTED = /CERT|SELF_SIGNED|UNABLE_TO_VERIFY/;

export function silence(attempt: Attempt, cause: unknown, proxy: URL | undefined): AloftError {
  const { context } = attempt;
  const code = errorCode(cause) ?? "";
  const detail = errorMessage(cause).replace(/\s+/g, " ").slice(0, MAX_DETAIL_LENGTH) || code;
  if (/^ERR_(OSSL|SSL_\w*ALERT_\w*(CERT|CA))/.test(code)) {
    const message = `The client certificate or key of Kubernetes context ${context} cannot be used.`;
    const next = "Get the context's credentials again.";
    return new AloftError({ class: "auth", message, detail, next, scope: WHOLE_CONTEXT });
  }
  if (UNTRUSTED.test(code)) {
    const message = `The API server of Kubernetes context ${context} has a certificate that is not trusted.`;
    const next = "Get the context's credentials again, or correct its `certificate-authority`.";
    return new AloftError({ class: "auth", message, detail, next, scope: WHOLE_CONTEXT });
  }
  const through = proxy ? ` through the proxy ${proxy.host}` : "";
  const message = `Kubernetes context ${context} could not be reached${through} to ${describe(attempt)}.`;
  return new AloftError({
    class: "unreachable",
    message,
    detail,
    next: debugWith(attempt),
    scope: WHOLE_CONTEXT,
  });
}
