// The `aws` section of the config, and the task's labels.
import * as z from "zod";
import { quoteAll } from "../../base/shell.ts";
import type { Config } from "../../config/load.ts";
import { failure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import type { Allocation } from "../provider.ts";
import { namesIdentity } from "../remote-identity.ts";
import { allLabels, type LabelRules, resourceName } from "../vm/labels.ts";
import { type Login, loginFor, readSetting, settingForCluster } from "../vm/settings.ts";

const commandsSchema = z.union([z.string(), z.array(z.union([z.string(), z.array(z.string())]))]).nullish();

const LABEL_RULES: LabelRules = {
  // Of 50, three go to `Name`, the tag that grants a node its rights, and that of a node which a resize added.
  maxCount: 47,
  key: /^(?!aws:)[\p{L}\p{N} _.:/=+@-]{1,127}$/iu,
  value: /^[\p{L}\p{N} _.:/=+@-]{0,256}$/u,
  description:
    "On AWS a key has up to 127 and a value up to 256 letters, digits, spaces and `_.:/=+@-`, and no key starts with `aws:`.",
};

export interface Settings {
  vpcNames: string[];
  subnetNames: string[];
  groupName: string | undefined;
  /** Undefined: Aloft's own. */
  profileName: string | undefined;
  usesInternalIps: boolean;
  encryptsDisk: boolean;
  commands: string[];
}

export function settingsOf({ aws = {} }: Config, clusterName: string): Settings {
  const identity = settingForCluster("aws.remote_identity", aws.remote_identity, clusterName);
  if (identity === "LOCAL_CREDENTIALS") throw unhonoured("aws.remote_identity: LOCAL_CREDENTIALS");
  const form = "a list of commands";
  const commands = readSetting("aws.post_provision_runcmd", aws.post_provision_runcmd, commandsSchema, form);
  return {
    vpcNames: [aws.vpc_names ?? [], aws.vpc_name ?? []].flat(),
    subnetNames: [aws.subnet_names ?? []].flat(),
    groupName: settingForCluster("aws.security_group_name", aws.security_group_name, clusterName),
    // An ARN ends with the name.
    profileName: namesIdentity(identity) ? identity.split("/").at(-1) : undefined,
    usesInternalIps: aws.use_internal_ips === true,
    encryptsDisk: aws.disk_encrypted === true,
    commands: (typeof commands === "string" ? [commands] : (commands ?? [])).map((command) =>
      typeof command === "string" ? command : quoteAll(command),
    ),
  };
}

export function refuseUnhonoured(config: Config): void {
  const { use_ssm, enforce_tags, capabilities } = config.aws ?? {};
  if (capabilities && !capabilities.includes("compute"))
    throw failure("infeasible", "`aws.capabilities` in the config leaves out `compute`.", {
      scope: WHOLE_CLOUD,
    });
  if (use_ssm) throw unhonoured("aws.use_ssm");
  if (Array.isArray(enforce_tags) ? enforce_tags.length > 0 : enforce_tags)
    throw unhonoured("aws.enforce_tags");
  settingsOf(config, "");
}

export function loginOf(config: Config, region: string): Login {
  return loginFor(config, "aws", region, config.aws?.ssh_user ?? "ubuntu");
}

export function labelsOf(allocation: Allocation, config: Config): Record<string, string> {
  return { Name: resourceName(allocation), ...allLabels(allocation, config, "aws", LABEL_RULES) };
}

function unhonoured(what: string): Error {
  return failure("unsupported", `Aloft cannot honour \`${what}\` on AWS yet.`, {
    next: "Leave that out to launch without it.",
    scope: WHOLE_CLOUD,
  });
}
