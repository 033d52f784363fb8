// A server on this machine reads the user's settings itself. A remote one must be sent them.
import { expandHome } from "../base/files.ts";
import { homeLayout } from "../base/home.ts";
import type { ConfigSubmission } from "../protocol/submission.ts";
import { readSourceFileIfExists } from "../task/text.ts";
import { isTrusted } from "./trust.ts";

/** `home` is this machine's ALOFT_HOME, where `config trust` keeps its records. */
export function withOwnFiles(submission: ConfigSubmission, home: string): ConfigSubmission {
  const { project } = submission;
  return {
    ...submission,
    user: submission.user ?? readSourceFileIfExists(expandHome("~/.sky/config.yaml")),
    own: readSourceFileIfExists(homeLayout(home).config),
    trusts_project: project && isTrusted(home, project),
  };
}
