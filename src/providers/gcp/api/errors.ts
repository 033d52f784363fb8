// From what Google's APIs say, in a reply or in a finished operation, to a failure with a class and a scope. Pure.
import * as z from "zod";
import { AloftError, type Failure, type FailureScope } from "../../../protocol/failure.ts";
import {
  SHAPE_IN_CLOUD,
  SHAPE_IN_ZONE,
  WHOLE_CLOUD,
  WHOLE_REGION,
  WHOLE_ZONE,
} from "../../../protocol/scopes.ts";

export const LOG_IN = "Run `gcloud auth application-default login`. Aloft picks the new login up by itself.";
export const CHOOSE_PROJECT = "Run `gcloud config set project PROJECT_ID`.";
export const RAISE_QUOTA = "Ask for more under IAM & Admin > Quotas in the Google Cloud console.";

/** Compute Engine lists `errors`. The newer APIs give a numbered or named status, with `details`. */
export const errorSchema = z.object({
  code: z.number().optional(),
  status: z.string().optional(),
  message: z.string().optional(),
  errors: z
    .array(
      z.object({
        code: z.string().optional(),
        reason: z.string().optional(),
        message: z.string().optional(),
      }),
    )
    .default([]),
  details: z
    .array(
      z.object({
        "@type": z.string().optional(),
        reason: z.string().optional(),
        violations: z.array(z.object({ description: z.string().optional() })).default([]),
      }),
    )
    .default([]),
});
export type ApiError = z.infer<typeof errorSchema>;

const RPC_CODES: Record<number, string> = {
  3: "INVALID_ARGUMENT",
  4: "DEADLINE_EXCEEDED",
  5: "NOT_FOUND",
  6: "ALREADY_EXISTS",
  7: "PERMISSION_DENIED",
  8: "RESOURCE_EXHAUSTED",
  9: "FAILED_PRECONDITION",
  10: "ABORTED",
  13: "INTERNAL",
  14: "UNAVAILABLE",
  16: "UNAUTHENTICATED",
};

export interface Circumstances {
  /** The HTTP status, where there is one. */
  status?: number;
  isChange: boolean;
  isSpotCreate?: boolean;
}

interface Evidence extends Circumstances {
  has(...codes: string[]): boolean;
  says(pattern: RegExp): boolean;
  text: string;
}

export function classify(error: ApiError, circumstances: Circumstances): AloftError {
  const codes = [
    error.status ?? RPC_CODES[error.code ?? 0],
    ...error.errors.flatMap(({ code, reason }) => [code, reason]),
    ...error.details.flatMap((detail) => [detail.reason, detail["@type"]?.split(".").at(-1)]),
  ];
  const messages = [
    error.message,
    ...error.errors.map(({ message, code }) => message ?? code),
    ...error.details.flatMap(({ violations }) => violations.map(({ description }) => description)),
  ];
  const text = [...new Set(messages.filter(Boolean))].join(" ") || `HTTP ${circumstances.status}`;
  const evidence: Evidence = {
    ...circumstances,
    text,
    has: (...wanted) => wanted.some((code) => codes.includes(code)),
    says: (pattern) => pattern.test(text),
  };
  const verdict =
    shortage(evidence) ?? passing(evidence) ?? denial(evidence) ?? mistake(evidence) ?? remainder(evidence);
  return new AloftError({ ...verdict, detail: text });
}

function shortage({ has, says, isSpotCreate }: Evidence): Failure | undefined {
  const capacity = (message: string): Failure => ({ class: "capacity", message, scope: SHAPE_IN_ZONE });
  if (
    has(
      "ZONE_RESOURCE_POOL_EXHAUSTED",
      "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS",
      "insufficientCapacity",
    ) ||
    says(/does not have enough resources available|no more capacity in the zone|insufficient capacity/i)
  ) {
    return capacity("GCP has no such machine free in that zone.");
  }
  // The TPU API speaks of reservations even where none was asked for.
  if (
    says(/Insufficient reserved capacity|Reservation not found|reservations? .*not have available resources/i)
  )
    return capacity("GCP has no room reserved for the project in that zone.");
  if (says(/while in state "?PREEMPTED/) || (isSpotCreate && has("UNSUPPORTED_OPERATION")))
    return capacity("GCP took the machine back as it started.");

  // It comes as a 429, though waiting does not help.
  if (says(/Maximum number of service accounts on project/i)) {
    const message = "The GCP project has all the service accounts that it may.";
    return { class: "quota", message, next: RAISE_QUOTA, scope: WHOLE_CLOUD };
  }

  // A limit on requests is called a quota too, but it refills by itself.
  const isRate = has("rateLimitExceeded", "RATE_LIMIT_EXCEEDED") || says(/per ?minute/i);
  const isQuota =
    has("QUOTA_EXCEEDED", "quotaExceeded", "QuotaFailure") || says(/Quota .*exceeded|reached [A-Z_]+ limit/i);
  if (isRate || !isQuota) return undefined;
  const isGlobal = says(/_ALL_REGIONS|globally/);
  const place = isGlobal ? "cloud" : says(/in zone/) ? "zone" : "region";
  const isForAnyMachine = says(/'(IN_USE_ADDRESSES|INSTANCES|FIREWALLS|NETWORKS|SUBNETWORKS)'/);
  return {
    class: "quota",
    message: `The project's GCP quota ${isGlobal ? "for all regions" : `in that ${place}`} is too small.`,
    next: RAISE_QUOTA,
    scope: { place, shape: isForAnyMachine ? "any" : "same" },
  };
}

function passing({ has, says, status }: Evidence): Failure | undefined {
  if (has("RESOURCE_OPERATION_RATE_EXCEEDED"))
    return { class: "transient", message: "GCP is limiting changes to one resource.", scope: SHAPE_IN_ZONE };
  const isThrottled = has("rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED");
  if (status === 429 || isThrottled || says(/per ?minute/i))
    return { class: "transient", message: "GCP is limiting the rate of requests.", scope: WHOLE_REGION };
  if (has("RESOURCE_NOT_READY", "resourceNotReady") || says(/unable to queue the operation/i))
    return { class: "transient", code: "busy", message: "GCP is still busy with an earlier change." };
  if (
    says(
      /fingerprint either invalid|concurrent policy changes|pre-?conditions? you specified|was edited during/i,
    )
  )
    return {
      class: "transient",
      code: "stale",
      message: "Something else changed it on GCP at the same time.",
    };
  if (says(/Service account \S+ does not exist|'serviceAccount' was not found|Role \S+ does not exist/i)) {
    const message = "GCP does not know the nodes' service account or its role yet.";
    const next = "A new one can take minutes. If `gcp.remote_identity` names it, check the spelling.";
    return { class: "eventual_consistency", message, next, scope: WHOLE_CLOUD };
  }
  return undefined;
}

function denial({ has, says, status, text }: Evidence): Failure | undefined {
  const denied = (message: string, next: string, scope = WHOLE_CLOUD): Failure => ({
    class: "permission",
    message,
    next,
    scope,
  });
  if (status === 401 || has("UNAUTHENTICATED") || says(/Reauthentication is needed/))
    return { class: "auth", message: "GCP did not accept the login.", next: LOG_IN, scope: WHOLE_CLOUD };
  if (has("SERVICE_DISABLED", "accessNotConfigured") || says(/API has not been used in project/)) {
    const api = /\b[a-z]+\.googleapis\.com/.exec(text)?.[0];
    const next = api ? `Run \`gcloud services enable ${api}\`.` : "Enable it in the Google Cloud console.";
    // Without the TPU API, other machines can still be had.
    const scope: FailureScope = { place: "cloud", shape: api?.startsWith("tpu.") ? "same" : "any" };
    return {
      ...denied(`${api ? `The API ${api}` : "An API"} is not enabled in the GCP project.`, next, scope),
      code: "api_disabled",
    };
  }
  const elsewhere = "Choose another zone, or ask Google for access to this one.";
  if (says(/is not found or access is unauthorized|Permission denied on 'locations\/|Unknown zone/))
    return denied("The project may not use that zone.", elsewhere, WHOLE_ZONE);
  if (says(/permission to submit requests into this queue|queueing is not supported/i))
    return denied("The project may not ask for that TPU in that zone.", elsewhere, SHAPE_IN_ZONE);
  if (has("CONSUMER_INVALID") || says(/Permission denied on resource project/))
    return denied("The GCP project does not exist, or the login has no access to it.", CHOOSE_PROJECT);
  if (says(/constraints\/\w+\.|creation is not allowed on this project/)) {
    const scope = says(/resourceLocations/) ? WHOLE_REGION : WHOLE_CLOUD;
    const next = says(/vmExternalIpAccess/) ? "Set `gcp.use_internal_ips`." : "Ask whoever keeps the policy.";
    return denied("A policy of the GCP organization forbids that.", next, scope);
  }
  if (has("BILLING_DISABLED"))
    return denied("The GCP project has no billing.", "Link a billing account in the Google Cloud console.");
  if (
    status === 403 ||
    has("IAM_PERMISSION_DENIED", "PERMISSION_DENIED", "insufficientPermissions") ||
    has("SERVICE_ACCOUNT_ACCESS_DENIED") ||
    says(/Policy update access denied/)
  ) {
    const permission = /(?:Required|Permission) '([\w.]+)'|does not have ([\w.]+) access/.exec(text);
    const name = permission?.[1] ?? permission?.[2];
    const message = name ? `The login lacks the GCP permission ${name}.` : "GCP denied a request.";
    return denied(
      message,
      "Ask an owner of the project for access. `aloft check gcp` lists what launches need.",
    );
  }
  return undefined;
}

function mistake({ has, says, status }: Evidence): Failure | undefined {
  const invalid = (message: string, scope: FailureScope): Failure => ({
    class: "invalid_request",
    message,
    scope,
  });
  if (has("alreadyExists", "ALREADY_EXISTS", "RESOURCE_ALREADY_EXISTS") || says(/you already own it/))
    return { class: "unknown_outcome", code: "exists", message: "GCP already has something of that name." };
  if (says(/disk size cannot be smaller than the image size/i))
    return { ...invalid("The disk is too small for the image.", WHOLE_CLOUD), next: "Raise `disk_size`." };
  if (says(/(machine|accelerator|disk)Types?\b|Machine type with name|Accelerator type/i))
    return invalid("GCP does not offer that machine, as asked for, in that zone.", SHAPE_IN_ZONE);
  if (says(/global\/images\/\S+' was not found/))
    return { ...invalid("GCP has no such image.", WHOLE_CLOUD), next: "Check `image_id`, or set it." };
  if (has("RESOURCE_NOT_FOUND"))
    return { class: "unknown_outcome", code: "missing", message: "GCP lost track of what it was changing." };
  if (status === 404 || has("NOT_FOUND"))
    return { ...invalid("GCP does not have something that was named.", WHOLE_CLOUD), code: "missing" };
  if (status === 400 || has("INVALID_ARGUMENT"))
    return invalid("GCP refused the request as invalid.", SHAPE_IN_CLOUD);
  return undefined;
}

function remainder({ has, status = 0, isChange }: Evidence): Failure {
  if (status >= 500 || status === 408 || has("INTERNAL", "INTERNAL_ERROR", "UNAVAILABLE"))
    return { class: isChange ? "unknown_outcome" : "transient", message: "GCP had a fault of its own." };
  return {
    class: "unrecognized",
    message: "GCP gave an error that Aloft does not know.",
    scope: SHAPE_IN_ZONE,
  };
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof AloftError && codes.includes(error.failure.code ?? "");
}

/** For `catch`: lets failures with these codes pass. */
export function tolerate(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasCode(error, ...codes)) throw error;
    return undefined;
  };
}
