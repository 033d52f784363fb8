// `api deploy`. It is a bundle of its own, which other commands never read.
import { isIP } from "node:net";
import { join } from "node:path";
import { writeAtomically } from "../../base/files.ts";
import { aloftHome } from "../../base/home.ts";
import { MAX_PORT } from "../../base/ports.ts";
import { type Login, savedLogin } from "../../client/login.ts";
import type { CheckReport, Cluster, LaunchPreview } from "../../protocol/api.ts";
import { AloftError, toFailure } from "../../protocol/failure.ts";
import { connectLocal, connectTo } from "../connect.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { money } from "../output/format.ts";
import { planLines, priceRange } from "../output/plan.ts";
import type { Ui } from "../output/ui.ts";
import { agrees, confirm } from "../prompt.ts";
import { readVariables, type VariableFlags } from "../variables.ts";
import { type Belonging, findBelongings, type Kind, poolsWithout } from "./belongings.ts";
import { type ClusterFlags, planCluster, removal } from "./cluster.ts";
import { activate, type Files, lookAtNode, planListener, sendBuild, variableFiles } from "./install.ts";
import { assertReachable, logIn } from "./log-in.ts";
import { NodeShell, ON_NODE } from "./node-shell.ts";
import { Packager } from "./package.ts";

const HOURS_A_MONTH = 730;
/** Set by the script that runs the server's CLI, or by the node. */
const RESERVED = ["HOME", "ALOFT_HOME", "ALOFT_ENDPOINT", "ALOFT_MARK"];

interface DeployFlags extends ClusterFlags, Pick<VariableFlags, "secret" | "secretFile"> {
  address?: string;
  copy?: Kind[];
  yes?: boolean;
}

export async function deploy(ui: Ui, _args: string[], flags: DeployFlags): Promise<number> {
  const home = aloftHome();
  const { secrets = {} } = await readVariables(flags);
  ui.interruption.changesNothing();
  checkFlags(flags, Object.keys(secrets));
  const found = findBelongings(home);
  const named = namedBelongings(found, flags.copy ?? []);
  const plan = await planCluster(ui, connectLocal(home), flags);
  const isUpgrade = plan.preview.cluster?.cluster_ever_up === true;
  ui.warn(plan.preview.warnings);
  ui.say(...planLines(plan.preview));

  const isAsked = !flags.yes && !flags.copy && !isUpgrade;
  const copied = isAsked ? await askWhatToCopy(ui, found) : named;
  ui.say(...belongingLines(copied, Object.keys(secrets), isUpgrade));
  ui.warn(copied.flatMap(({ caveats }) => caveats));
  if (!flags.yes) await confirm(ui, questionFor(flags.cluster, plan.preview));

  // All that can fail on this machine comes before the bill begins.
  const contents = new Map(copied.map((one) => [one.kind, one.files()]));
  const packager = new Packager(join(__dirname, ".."), home);
  const isPaid = plan.preview.candidates.some((row) => row.hourly_cost > 0);
  if (isPaid) await ui.progress.during("Getting the build ready", packager.binding("linux-x64-gnu"));

  const cluster = await plan.launch();
  const shell = new NodeShell(home, cluster.name);
  try {
    if (contents.has("ssh") && cluster.head_ip) contents.set("ssh", otherHosts(ui, home, cluster.head_ip));
    const files: Files = Object.assign(variableFiles(secrets), ...contents.values());
    const server = await install(ui, {
      shell,
      packager,
      cluster,
      files,
      port: flags.port,
      address: flags.address,
    });
    await ui.progress.during("Reaching the server", assertReachable(server, cluster));
    const earlier = savedLogin(home)?.endpoint;
    const user = await logIn(home, server, shell);
    if (earlier && earlier !== server.endpoint) ui.warn([`This replaces your login to ${earlier}.`]);
    await report(ui, { home, cluster, user, copied, isUpgrade });
    return EXIT.success;
  } catch (error) {
    const cause = toFailure(error);
    const left = `Cluster ${cluster.name} is still up${costOf(cluster)}. \`aloft api deploy -c ${cluster.name}\` tries again, and \`${removal(cluster.name)}\` removes it.`;
    throw new AloftError({ ...cause, next: [cause.next, left].filter(Boolean).join("\n") }, { cause: error });
  }
}

function otherHosts(ui: Ui, home: string, address: string): Files {
  const { files, leftOutOf } = poolsWithout(home, address);
  const why = "since the server runs there, and users' jobs would have its account";
  ui.warn(
    leftOutOf.map((pool) => `${address} is left out of the server's copy of the pool ${pool}, ${why}.`),
  );
  return files;
}

function checkFlags({ address, port }: DeployFlags, variables: string[]): void {
  if (address !== undefined && !isIP(address) && !/^[a-z\d]([a-z\d.-]{0,251}[a-z\d])?$/i.test(address)) {
    throw usageError("--address takes a host name or an IP address, with no scheme and no port.");
  }
  if (port !== undefined && port > MAX_PORT) throw usageError("--port takes at most 65535.");
  const reserved = variables.find((name) => RESERVED.includes(name));
  if (reserved) throw usageError(`The server's ${reserved} cannot be set.`);
}

function namedBelongings(found: Belonging[], kinds: Kind[]): Belonging[] {
  const missing = kinds.find((kind) => !found.some((one) => one.kind === kind));
  if (!missing) return found.filter(({ kind }) => kinds.includes(kind));
  const next = "Leave it out. Credentials that are variables go with --secret NAME.";
  throw usageError(`--copy ${missing} finds nothing to copy on this machine.`, next);
}

async function askWhatToCopy(ui: Ui, found: Belonging[]): Promise<Belonging[]> {
  if (found.length > 0) ui.say("The server launches with its own credentials, for everyone who may use it.");
  const chosen: Belonging[] = [];
  for (const one of found) {
    if (await agrees(ui, `Copy ${one.kind} to it (${one.sources.join(", ")})?`)) chosen.push(one);
  }
  return chosen;
}

function belongingLines(copied: Belonging[], variables: string[], isUpgrade: boolean): string[] {
  const lines = copied.map(({ kind, sources }) => `  ${kind}: ${sources.join(", ")}`);
  if (variables.length > 0) lines.push(`  variables: ${variables.join(", ")}`);
  if (lines.length > 0) return ["The server gets copies of these, and of nothing else:", ...lines];
  if (isUpgrade) return ["The server keeps the credentials, pools and config that it has."];
  return [
    "No credentials, pools or config are copied, so the server can launch nothing until it is given some.",
  ];
}

function questionFor(name: string, { cluster, candidates }: LaunchPreview): string {
  if (cluster?.cluster_ever_up)
    return `Upgrading the server on ${name}${costOf(cluster)}. Its state is kept. Proceed?`;
  const price = priceRange(candidates);
  const month = money((candidates[0]?.hourly_cost ?? 0) * HOURS_A_MONTH);
  const cost = price ? ` at ${price}. That is about ${month} a month, plus its disk` : "";
  return `Launching ${name}${cost}. It never stops by itself. Proceed?`;
}

function costOf({ hourly_cost: hourly }: Cluster): string {
  return hourly ? `, at about ${money(hourly * HOURS_A_MONTH)} a month` : "";
}

interface Installation {
  shell: NodeShell;
  packager: Packager;
  cluster: Cluster;
  files: Files;
  port: number | undefined;
  address: string | undefined;
}

async function install(
  ui: Ui,
  { shell, packager, cluster, files, port, address }: Installation,
): Promise<Login> {
  const found = await lookAtNode(shell);
  const host = address ?? (found.address || cluster.head_ip || "localhost");
  const listener = planListener(found, host, port);
  const build = await ui.progress.during("Sending Aloft", sendBuild(shell, packager, found));
  const all = { ...files, ...listener.files, ...(address && { [ON_NODE.address]: address }) };
  await ui.progress.during("Starting the server", activate(shell, found, build, all));
  if (listener.isChanged) {
    ui.warn(["The certificate has changed, so logins that pin the last one no longer work."]);
  }
  return { endpoint: listener.endpoint, ca: listener.certificate };
}

interface Outcome {
  home: string;
  cluster: Cluster;
  user: string;
  copied: Belonging[];
  isUpgrade: boolean;
}

async function report(ui: Ui, { home, cluster, user, copied, isUpgrade }: Outcome): Promise<void> {
  const login = savedLogin(home) as Login;
  const { name } = cluster;
  const caFile = login.ca ? join(home, `${name}.pem`) : null;
  if (caFile && login.ca) writeAtomically(caFile, login.ca, 0o644);
  const enabled = usable(await ui.progress.during("Checking what it can use", connectTo(login).check()));
  const result = { cluster_name: name, endpoint: login.endpoint, user, ca_file: caFile, upgraded: isUpgrade };
  const given = { copied: copied.map(({ kind }) => kind), enabled_infra: enabled };
  ui.report({ ...result, ...given, hourly_cost: cluster.hourly_cost }, () => [
    `The server is ${isUpgrade ? "upgraded, and runs" : "running"} at ${login.endpoint}${costOf(cluster)}.`,
    `You are logged in to it as ${user}, an admin. Your commands now go there.`,
    ...(enabled.length > 0 ? [`It can launch on: ${enabled.join(", ")}.`] : []),
  ]);
  if (enabled.length === 0) {
    ui.warn([
      "It has no infrastructure, so it can launch nothing; `aloft check -v` says why. Deploy again with `--copy aws`, `--copy ssh` or the like, or with `--secret NAME` for credentials that are variables.",
    ]);
  }
  if (cluster.cloud === "SSH") {
    ui.say(`If its host reboots, \`ALOFT_ENDPOINT=local aloft status -r ${name}\` brings it back.`);
  }
  if (process.env.ALOFT_ENDPOINT) ui.warn(["ALOFT_ENDPOINT is set, and takes the place of the new login."]);
  const trust = caFile ? ` --ca-file ${name}.pem` : "";
  ui.hint({
    "Add a teammate": "aloft users add NAME && aloft tokens create --user NAME",
    ...(caFile && { "Send them that token, and": caFile }),
    "They then run": `aloft api login -e ${login.endpoint}${trust}`,
    "See what you launched before": "ALOFT_ENDPOINT=local aloft status",
    "Upgrade it": `aloft api deploy -c ${name}`,
    "Take it down, once it is empty": `${removal(name)} && aloft api logout`,
  });
}

function usable({ infra }: CheckReport): string[] {
  const canLaunch = infra.filter(({ enabled, capabilities }) => enabled && capabilities.includes("compute"));
  return canLaunch.map(({ cloud }) => cloud).filter((cloud) => cloud !== "local");
}
