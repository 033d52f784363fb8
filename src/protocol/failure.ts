import { errorCode, errorMessage } from "../base/errors.ts";
import { plural } from "../base/words.ts";

export const FAILURE_CLASSES = [
  // What providers report. Failover reacts to the class and the scope, never to the text.
  "capacity",
  "quota",
  "auth",
  "permission",
  "invalid_request",
  "transient",
  "eventual_consistency",
  "unknown_outcome",
  "unrecognized",
  // What Aloft finds itself. `task` is the user's own script failing.
  "task",
  "infeasible",
  "unsupported",
  "not_found",
  "conflict",
  "unreachable",
  "system",
  "cancelled",
  "internal",
] as const;

export type FailureClass = (typeof FAILURE_CLASSES)[number];

/** How far a provider's failure reaches, seen from the place and shape that were tried. */
export interface FailureScope {
  /** `everywhere` ends the launch: the request is wrong for any provider. */
  place: "zone" | "region" | "cloud" | "everywhere";
  /** `same`: that instance type, accelerator and market. `market`: all spot, or all on-demand. */
  shape: "same" | "market" | "any";
}

/** One mistake in a user's input. A flag has no place, and is named in `field`. */
export interface Problem {
  file: string | null;
  line: number | null;
  column: number | null;
  field: string;
  message: string;
}

/** A failure as it is stored, sent over the API and shown. Its keys are public. */
export interface Failure {
  class: FailureClass;
  /** What happened, in whole sentences. */
  message: string;
  /** The provider's or the program's own words. */
  detail?: string;
  /** What the user can do about it. */
  next?: string;
  scope?: FailureScope;
  /** A stable name for programs to test, where the class is not enough. */
  code?: string;
  /** For invalid files: the mistakes that `message` lists, as data. */
  problems?: Problem[];
}

export class AloftError extends Error {
  override readonly name = "AloftError";
  readonly failure: Failure;

  constructor(failure: Failure, options?: ErrorOptions) {
    super(failure.message, options);
    this.failure = failure;
  }

  /** Each bundle has its own copy of this class, and the CLI loads two. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    return value instanceof Error && value.name === "AloftError";
  }
}

/** `throw failure("not_found", "There is no cluster named a.", { next: "Run `aloft status`." })` */
export function failure(
  failureClass: FailureClass,
  message: string,
  { cause, ...rest }: Omit<Failure, "class" | "message"> & { cause?: unknown } = {},
): AloftError {
  return new AloftError({ class: failureClass, message, ...rest }, { cause });
}

type SystemProblem = [message: string, next: string];

/** By the error's code, or else by the call that failed. */
const SYSTEM_PROBLEMS: Record<string, SystemProblem> = {
  ENOSPC: ["The disk is full.", "Free some space and try again."],
  EDQUOT: ["The disk quota is used up.", "Free some space and try again."],
  FULL_DATABASE: [
    "The disk that holds Aloft's state is full.",
    "Free some space on it and try again. Nothing on record is lost, and jobs run on.",
  ],
  LOCKED_DATABASE: [
    "Another program has locked Aloft's database.",
    "End it, or try again when it has finished.",
  ],
  UNWRITABLE_DATABASE: [
    "Aloft's database cannot be read or written. Your machines run on.",
    "Check its disk, your quota there and the file's permissions. Then run `aloft api stop`, and try again.",
  ],
  DAMAGED_DATABASE: [
    "Aloft's database is damaged. Your machines run on, and are billed.",
    "Run `aloft api stop`, move `state.db*` out of ALOFT_HOME (~/.aloft), and put a backup in its place. " +
      "With none, `aloft sweep` then lists your machines, and can remove them.",
  ],
  DAMAGED_FILE: ["One of Aloft's own files is damaged.", "Restore it from a backup, or else remove it."],
  EACCES: ["Access to a file was denied.", "Check its owner and permissions."],
  EPERM: ["The system refused an operation.", "Check the owner and permissions of the file named."],
  EROFS: ["The file system is read-only.", "Use a folder that can be written to."],
  ENOTDIR: ["A file stands where a folder is needed.", "Check the path that is named, and ALOFT_HOME."],
  uv_cwd: ["The current folder no longer exists.", "Change to another with `cd`."],
  EIO: ["A disk could not be read or written.", "Check the disk, or the file server, that holds the file."],
  EMFILE: ["Too many files are open.", "Raise the limit with `ulimit -n`."],
};

/** Each bundle has its own copy of this file, so this is kept where they all find it. */
const CONFIDANT = Symbol.for("aloft.internal-errors");
const everywhere = globalThis as { [CONFIDANT]?: (error: unknown) => void };

export const ASK_ADMIN_FOR_LOG = "An admin can find it with `aloft api logs --server-logs --no-follow`.";

/**
 * An error that nobody foresaw may quote anything, such as a credential, and a failure is stored and shown to all.
 * From now on this process gives such an error to `report`, and leaves its text out of the failure.
 */
export function withholdInternalErrors(report: (error: unknown) => void): void {
  everywhere[CONFIDANT] = report;
}

/** Anything thrown, as a failure. What is neither ours nor the system's is a bug, and says so. */
export function toFailure(error: unknown): Failure {
  if (error instanceof AloftError) return error.failure;
  const syscall = error instanceof Error && "syscall" in error ? String(error.syscall) : "";
  const problem = SYSTEM_PROBLEMS[errorCode(error) ?? ""] ?? SYSTEM_PROBLEMS[syscall];
  if (problem) return { class: "system", message: problem[0], detail: errorMessage(error), next: problem[1] };
  const message = "Aloft met an error that it did not expect.";
  const report = everywhere[CONFIDANT];
  if (report) {
    report(error);
    return { class: "internal", message, next: ASK_ADMIN_FOR_LOG };
  }
  return {
    class: "internal",
    message,
    detail: errorMessage(error),
    next: "Please report it, with the output of `--debug` and of `aloft api logs --server-logs --no-follow`.",
  };
}

export function isFailure(error: unknown, ...classes: FailureClass[]): error is AloftError {
  return error instanceof AloftError && classes.includes(error.failure.class);
}

/** One line, for tables and for the `failure_reason` key. */
export function summarize({ message, detail }: Failure): string {
  return (detail ? `${message} (${detail})` : message).replace(/\s*\n\s*/g, " ");
}

/** Offline, every cloud's prices are missing for the same reason. */
export function withMissingPricesOnce(failures: Failure[]): Failure[] {
  const [first, ...rest] = failures.filter((problem) => problem.code === "no_catalog");
  if (!first || rest.length === 0) return failures;
  const message = `${first.message} The prices of ${plural(rest.length, "other cloud")} are missing too.`;
  return [{ ...first, message }, ...failures.filter((problem) => problem.code !== "no_catalog")];
}
