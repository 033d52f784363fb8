import { userInfo } from "node:os";

/** Empty in a container that runs under an id with no name. */
export function userName(): string {
  try {
    return process.env.USER || userInfo().username;
  } catch {
    return "";
  }
}
