// AWS's errors as failures, each with how far it reaches. The code decides, and then the message.
import { errorCode, errorMessage } from "../../base/errors.ts";
import { AloftError, type Failure } from "../../protocol/failure.ts";
import { SHAPE_IN_ZONE, WHOLE_REGION } from "../../protocol/scopes.ts";
import { wasNeverSent } from "../vm/requests.ts";
import { RULES, SERVER_FAULTS, THROTTLING } from "./error-rules.ts";

export interface Call {
  /** As a policy names it, such as `ec2:RunInstances`. */
  action: string;
  region: string;
}

export const isRead = (action: string) => /:(Describe|Get|List)/.test(action);

/** The code of an SDK error, or of the one behind a failure. */
export function awsCode(error: unknown): string {
  const source = error instanceof AloftError ? error.cause : error;
  return source instanceof Error ? source.name.replace(/Exception$/, "") : "";
}

export function isThrottling(error: unknown): boolean {
  return THROTTLING.includes(awsCode(error));
}

/** AWS has answered, and would answer the same again. */
export function isRefusal(error: unknown): boolean {
  const status = (error as { $metadata?: { httpStatusCode?: number } }).$metadata?.httpStatusCode ?? 0;
  return status >= 400 && status < 500 && ![...SERVER_FAULTS, ...THROTTLING].includes(awsCode(error));
}

/** For `.catch`: undefined in place of these errors. */
export function tolerate(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (!codes.includes(awsCode(error))) throw error;
    return undefined;
  };
}

/** `code` is an error's, or the reason for an instance's state. Undefined if it is not known. */
export function knownFailure(code: string, text: string, { action, region }: Call): Failure | undefined {
  const rule = RULES.find(({ codes, fragment }) => codes.includes(code) && (fragment?.test(text) ?? true));
  if (!rule) return undefined;
  // One call can take several rights, as RunInstances takes iam:PassRole.
  const denied = /not authorized to perform: (\w+:\w+)/.exec(text)?.[1];
  const message = rule.message.replace("{action}", denied ?? action).replace("{region}", region);
  return { class: rule.class, message, detail: detailOf(code, text), next: rule.next, scope: rule.scope };
}

export function translate(error: unknown, call: Call): AloftError {
  const [code, text] = [awsCode(error), errorMessage(error)];
  return new AloftError(knownFailure(code, text, call) ?? otherFailure(error, call), { cause: error });
}

function otherFailure(error: unknown, { action, region }: Call): Failure {
  const detail = detailOf(errorCode(error) ?? awsCode(error), errorMessage(error));
  if (isRefusal(error)) {
    const message = `AWS answered ${action} in ${region} with an error that Aloft does not recognise.`;
    return { class: "unrecognized", message, detail, scope: SHAPE_IN_ZONE };
  }
  return {
    class: wasNeverSent(error) || isRead(action) ? "transient" : "unknown_outcome",
    message: `AWS gave no clear answer to ${action} in ${region}.`,
    detail,
    next: "Check your network, and AWS's health dashboard.",
    scope: WHOLE_REGION,
  };
}

function detailOf(code: string, text: string): string {
  const words = text
    // A kilobyte that only an administrator can decode.
    .replace(/\s*Encoded authorization failure message:.*/s, "")
    // This quotes the request, session token and all.
    .replace(/\s*The Canonical String for this request.*/s, "");
  return words.startsWith(code) ? words : `${code}: ${words}`;
}
