// What this machine says about the user's AWS login, read without the SDK or the network.
import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { expandHome } from "../../base/files.ts";
import type { Failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";

const LOGIN_VARIABLES = [
  "AWS_ACCESS_KEY_ID",
  "AWS_PROFILE",
  "AWS_WEB_IDENTITY_TOKEN_FILE",
  "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
  "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];
const LOGIN_KEYS = /^\s*(aws_access_key_id|sso_\w+|role_arn|credential_process|login_session)\s*=/m;

export const HOW_TO_LOG_IN =
  "Run `aws sso login` or `aws configure`. The server reads AWS_PROFILE and other variables when it starts, so run `aloft api stop` after changing those.";

const NO_LOGIN: Failure = {
  class: "auth",
  message: "No AWS credentials were found.",
  next: HOW_TO_LOG_IN,
  scope: WHOLE_CLOUD,
};

export function loginFiles(): { filepath: string; configFilepath: string } {
  const { AWS_SHARED_CREDENTIALS_FILE: credentials, AWS_CONFIG_FILE: config } = process.env;
  return {
    filepath: credentials ? expandHome(credentials) : join(homedir(), ".aws", "credentials"),
    configFilepath: config ? expandHome(config) : join(homedir(), ".aws", "config"),
  };
}

export function hasLogin(): boolean {
  return LOGIN_VARIABLES.some((name) => process.env[name]) || LOGIN_KEYS.test(profileText()) || isOnEc2();
}

/** Why there can be no credentials, as far as that shows without loading them. */
export function loginProblem(): Failure | undefined {
  if (!hasLogin()) return NO_LOGIN;
  const profile = process.env.AWS_PROFILE;
  if (!profile || profileText()) return undefined;
  const { filepath, configFilepath } = loginFiles();
  const message = `AWS_PROFILE names the profile ${profile}, which is in neither ${configFilepath} nor ${filepath}.`;
  return { ...NO_LOGIN, message };
}

/** Where calls that concern the whole account go, since a policy may forbid other regions. */
export function homeRegion(): string {
  const { AWS_REGION, AWS_DEFAULT_REGION } = process.env;
  return AWS_REGION || AWS_DEFAULT_REGION || /^region\s*=\s*(\S+)/m.exec(profileText())?.[1] || "us-east-1";
}

/** Changes when the user logs in as somebody else. */
export function loginStamp(): string {
  const files = Object.values(loginFiles()).map((file) => {
    const stats = unlessUnreadable(() => statSync(file));
    return [file, stats?.ino, stats?.ctimeMs, stats?.size];
  });
  return JSON.stringify(files);
}

/** The lines of the profile in use, from both files. */
function profileText(): string {
  const profile = process.env.AWS_PROFILE || "default";
  const sections = Object.values(loginFiles()).flatMap((file) => read(file).split(/^\s*(?=\[)/m));
  const nameOf = (section: string) => /^\[\s*(?:profile\s+)?["']?(.*?)["']?\s*\]/.exec(section)?.[1];
  return sections.filter((section) => nameOf(section) === profile).join("\n");
}

function isOnEc2(): boolean {
  const disabled = process.env.AWS_EC2_METADATA_DISABLED;
  if (disabled) return disabled === "false";
  return read("/sys/devices/virtual/dmi/id/sys_vendor").startsWith("Amazon EC2");
}

function read(file: string): string {
  return unlessUnreadable(() => readFileSync(file, "utf8")) ?? "";
}

/** The SDK, too, takes a file that it cannot read for an empty one. */
function unlessUnreadable<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}
