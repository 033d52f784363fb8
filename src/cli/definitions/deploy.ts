import { InvalidArgumentError } from "commander";
import type { AloftCommand } from "./command.ts";
import { config, flag, integer, output, repeatable, yes } from "./options.ts";

export const COPYABLE = ["config", "ssh", "aws", "gcp", "kubernetes"] as const;

function parseKinds(text: string, earlier: string[] = []): string[] {
  const kinds = text.split(",");
  if (kinds.every((kind) => COPYABLE.some((known) => known === kind))) return [...earlier, ...kinds];
  throw new InvalidArgumentError(`Give any of ${COPYABLE.join(", ")}. Variables go with --secret.`);
}

export function defineDeployCommand(api: AloftCommand): void {
  api
    .command("deploy")
    .description("Put a server on a small cluster, or upgrade it, and log in to it")
    .addOptions(
      flag("--infra <infra>", "Where, such as aws/us-east-1 or ssh/POOL"),
      flag("-c, --cluster <cluster>", "Its cluster's name (default: aloft-server)").default("aloft-server"),
      flag("--copy <what>", `Give it your ${COPYABLE.join(", ")} (repeatable)`).argParser(parseKinds),
      repeatable("--secret <name[=value]>", "Give it a variable; a bare name copies yours (repeatable)"),
      flag("--secret-file <file>", "Give it the variables of a dotenv file"),
      flag("--address <host>", "The name or address that clients use (default: the machine's)"),
      integer("--port <port>", "The port that it listens on (default: 46590)", 1),
      flag("--cpus <count>", "Its vCPUs (default on a cloud: 2+)"),
      flag("--memory <gb>", "Its memory (default on a cloud: 4+)"),
      flag("-t, --instance-type <type>", "Its instance type"),
      config(),
      yes(),
      output(),
    )
    .runs(async () => (await import("../deploy/deploy-command.ts")).deploy);
}
