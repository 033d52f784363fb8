/** The system's code for an error, such as `ENOENT`. */
export function errorCode(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}

export function errorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The innermost message, since `fetch` says only that it failed. */
export function rootMessage(error: unknown): string {
  const inner = error instanceof Error && error.cause ? rootMessage(error.cause) : "";
  return inner || errorMessage(error);
}

/** The result of `read`, or undefined if the file it needs does not exist. */
export function ifExists<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (errorCode(error) === "ENOENT" || errorCode(error) === "ENOTDIR") return undefined;
    throw error;
  }
}

/** An error that `toFailure` knows by its code, as it does the system's own. */
export function codedError(code: string, message: string): Error {
  return Object.assign(new Error(message), { code });
}

export function isDiskFull(error: unknown): boolean {
  return errorCode(error) === "ENOSPC" || errorCode(error) === "EDQUOT";
}
