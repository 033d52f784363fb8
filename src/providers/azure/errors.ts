// Azure's errors as failures: by code first, by message second. Pure.
import * as z from "zod";
import { tryParseJson } from "../../base/json.ts";
import { AloftError, type Failure } from "../../protocol/failure.ts";
import { SHAPE_IN_ZONE, WHOLE_CLOUD } from "../../protocol/scopes.ts";
import { LOG_IN, RULES, SERVER_FAULTS } from "./error-rules.ts";

interface Cause {
  code: string;
  message: string;
}

/** A failure that remembers Azure's codes, for callers to whom some are no failure. */
class AzureError extends AloftError {
  readonly codes: string[];

  constructor(failure: Failure, codes: string[]) {
    super(failure);
    this.codes = codes;
  }
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return (error as Partial<AzureError> | undefined)?.codes?.some((code) => codes.includes(code)) ?? false;
}

/** For a read that Aloft can do without, since a role on one resource group does not allow it. */
export async function ifPermitted<T>(reading: Promise<T>): Promise<T | undefined> {
  try {
    return await reading;
  } catch (error) {
    if (hasCode(error, "AuthorizationFailed")) return undefined;
    throw error;
  }
}

const nestedSchema = z.object({
  code: z.string().nullish(),
  message: z.string().nullish(),
  target: z.string().nullish(),
  error: z.unknown().optional(),
  details: z.array(z.unknown()).nullish().catch(null),
});

/** Innermost first, since what is outside only wraps it. A wrapper may hold its cause as JSON in its message. */
function causesOf(body: unknown): Cause[] {
  const found = nestedSchema.safeParse(body).data;
  if (!found) return [];
  const { code, message, target, error, details } = found;
  const nested = [error, ...(details ?? []), tryParseJson(message ?? "")].flatMap(causesOf);
  const text = [message, target && `(${target})`].filter(Boolean).join(" ");
  return code ? [...nested, { code, message: text }] : nested;
}

/** `status` is that of the reply that carried the error, which for a failed operation is 200. */
export function azureError(status: number, body: unknown, isChange: boolean): AzureError {
  const causes = causesOf(body);
  const codes = causes.map(({ code }) => code);
  const detail = causes.map(({ code, message }) => `${code}: ${message}`).join("\n") || `HTTP ${status}`;
  const explained = (rest: Omit<Failure, "detail">) => new AzureError({ ...rest, detail }, codes);

  // A throttled request may come as `OperationNotAllowed`, with words about a limit.
  if (status === 429)
    return explained({ class: "transient", message: "Azure is busy, or is limiting the rate of requests." });
  for (const cause of causes) {
    const rule = RULES.find(
      ({ codes, when }) => codes.includes(cause.code) && (when?.test(cause.message) ?? true),
    );
    if (!rule) continue;
    const namespace = /Microsoft\.\w+/.exec(cause.message)?.[0] ?? "NAMESPACE";
    const next = rule.next?.replace("NAMESPACE", namespace);
    return explained({ class: rule.class, message: rule.message, scope: rule.scope, next });
  }
  if (status === 401 || detail.includes("AADSTS"))
    return explained({
      class: "auth",
      message: "Azure rejected the login.",
      next: LOG_IN,
      scope: WHOLE_CLOUD,
    });
  if (status >= 500 || status === 408 || codes.some((code) => SERVER_FAULTS.includes(code)))
    return explained({
      class: isChange ? "unknown_outcome" : "transient",
      message: "Azure had an internal fault.",
    });
  return explained({
    class: "unrecognized",
    message: "Azure gave an error that Aloft does not recognise.",
    scope: SHAPE_IN_ZONE,
  });
}
