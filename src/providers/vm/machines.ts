// What is the same for every cloud whose machines are reached over SSH. A provider:
//
//   const machines = new CloudMachines(context);
//   create:  has each machine run `machines.bootScript(allocation, login)` as root at boot (user data, a startup
//            script), labelled with `ownershipLabels` (labels.ts). That makes the account, and installs both keys.
//   connect: `machines.connect({ allocation, machine, login, platform, look }, operation)`, which delivers the
//            runtime, makes the node if it is new, and starts its agent. The agent also starts itself at each boot.
//   delete:  ends with `machines.forget(allocation)`.
//
// `login` comes from `loginFor` (settings.ts). `Machine.id` may hold only lower-case letters, digits and hyphens,
// and `Machine.externalIp` is the address to log in to: the private one under `use_internal_ips`.
// Set `capabilities.bootMs`: a machine is `unreachable` until the script has run.
import { createHmac } from "node:crypto";
import { existsSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { NO_CONTAINER } from "../../agent/container/order.ts";
import type { NodeSpec } from "../../agent/node-folder.ts";
import { writeAtomically } from "../../base/files.ts";
import { homeLayout } from "../../base/home.ts";
import { AloftError, failure, isFailure } from "../../protocol/failure.ts";
import { WHOLE_CLOUD } from "../../protocol/scopes.ts";
import type { Allocation, Machine, Operation, ProviderContext } from "../provider.ts";
import { ONE_MACHINE } from "../runtime/channel.ts";
import { containerImageOf, machineImageOf } from "../runtime/containers.ts";
import { RemoteAgent } from "../runtime/remote-agent.ts";
import { soleNodeSpec } from "../runtime/sole-node.ts";
import { sshChannel } from "../runtime/ssh-channel.ts";
import { ensureKeyPair, type KeyPair, keyPairFromSeed } from "../runtime/ssh-keys.ts";
import { configPath, sshSettings } from "../runtime/ssh-route.ts";
import { bootScript } from "./boot-script.ts";
import type { Login } from "./settings.ts";

export interface Visit {
  allocation: Allocation;
  machine: Machine;
  login: Login;
  /** Names an entry of src/agent/platforms/registry.ts. The node keeps the settings that it is first given. */
  platform: NonNullable<NodeSpec["platform"]>;
  /** The provider's `list`. It is asked when the machine does not answer. */
  look(): Promise<Machine[]>;
}

export class CloudMachines {
  readonly #home: string;
  readonly #folder: string;
  readonly #agent: RemoteAgent;

  constructor(context: ProviderContext) {
    this.#home = context.home;
    this.#folder = join(homeLayout(context.home).ssh, "clouds");
    this.#agent = new RemoteAgent(context);
  }

  /** For clouds that insist on being given one, as in `authorized_keys`. */
  get publicKey(): string {
    return this.#loginKey().publicKey;
  }

  /**
   * The same text for the same allocation, and safe to run at every boot. It holds the cluster's host key, so it
   * belongs in no log. `commands` run as root, once, before the machine lets Aloft in.
   */
  bootScript(allocation: Allocation, { user }: Pick<Login, "user">, commands: string[] = []): string {
    return bootScript({ user, loginKey: this.publicKey, hostKey: this.#hostKey(allocation), commands });
  }

  async connect(visit: Visit, operation: Operation): Promise<Duplex> {
    const { allocation, machine, login } = visit;
    const knownHosts = this.#knownHostsFile(allocation);
    const hostKey = this.#hostKey(allocation).publicKey;
    if (!existsSync(knownHosts)) writeAtomically(knownHosts, `${allocation.nameOnCloud} ${hostKey}\n`);
    // Addresses are reused, so a machine is known by its cluster's key alone.
    const options = {
      HostKeyAlias: allocation.nameOnCloud,
      HostKeyAlgorithms: "ssh-ed25519",
      UserKnownHostsFile: configPath(knownHosts),
      StrictHostKeyChecking: "yes",
      CheckHostIP: "no",
      UpdateHostKeys: "no",
      ...(login.proxyCommand && { ProxyCommand: login.proxyCommand }),
    };
    const identityFiles = [this.#loginKeyFile()];
    const channel = sshChannel(
      { address: machine.externalIp, user: login.user, port: 22, identityFiles, options },
      sshSettings(this.#home, operation.config),
    );
    try {
      if (!machine.externalIp) throw failure("unreachable", `Machine ${machine.id} has no address.`);
      return await this.#agent.connect(channel, "~", operation, nodeSpecOf(visit));
    } catch (error) {
      if (error instanceof AloftError && error.failure.code === NO_CONTAINER) throw forWholeCloud(error);
      if (!isFailure(error, "unreachable", "auth")) throw error;
      throw await explain(error, visit);
    }
  }

  forget(allocation: Allocation): void {
    rmSync(this.#knownHostsFile(allocation), { force: true });
  }

  #loginKeyFile(): string {
    return join(this.#folder, "id_ed25519");
  }

  #loginKey(): KeyPair {
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    return ensureKeyPair(this.#loginKeyFile());
  }

  /** Derived, so that it needs no record and a repeated create sends the same request. */
  #hostKey({ id }: Allocation): KeyPair {
    return keyPairFromSeed(
      createHmac("sha256", this.#loginKey().privateKey).update(`host key ${id}`).digest(),
    );
  }

  #knownHostsFile({ id }: Allocation): string {
    return join(this.#folder, `${encodeURIComponent(id)}.known_hosts`);
  }
}

function nodeSpecOf({ allocation, machine, platform }: Visit): NodeSpec {
  const { accelerator } = allocation.offer;
  // A TPU is no CUDA device, and a share of a GPU shows as a whole one.
  const count = accelerator && !/^tpu/i.test(accelerator.name) ? Math.ceil(accelerator.count) : 0;
  const hasContainer = containerImageOf(allocation) !== undefined;
  const providesPython = !hasContainer && hasStockImage(allocation);
  return { ...soleNodeSpec(allocation, machine, count), hasContainer, providesPython, platform };
}

/** A cloud's machines are alike, so buying another would only repeat what kept a container from this one. */
function forWholeCloud(error: AloftError): AloftError {
  if (error.failure.scope?.place === "everywhere") return error;
  return new AloftError({ ...error.failure, scope: WHOLE_CLOUD });
}

/** A `skypilot:` name stands for one of the images that tasks were written for. */
function hasStockImage(allocation: Allocation): boolean {
  const named = machineImageOf(allocation);
  return !named || named.startsWith("skypilot:");
}

async function explain({ failure: cause }: AloftError, { machine, login, look }: Visit): Promise<AloftError> {
  const listed = await look().catch(() => [machine]);
  const now = listed.find(({ id }) => id === machine.id);
  const next = "Run `aloft status --refresh`.";
  if (!now) return failure("not_found", `Machine ${machine.id} is gone.`, { code: "node_gone", next });
  if (now.state === "stopped")
    return failure("conflict", `Machine ${machine.id} is stopped.`, { code: "node_stopped", next });

  if (cause.code === "host_key") {
    const message = `The host at ${machine.externalIp} does not have the key of machine ${machine.id}, so nothing was run there.`;
    return failure("unreachable", message, {
      next: "A new machine gets its key from a script at boot, which a custom image must run. For an older one, run `aloft status --refresh`.",
      scope: ONE_MACHINE,
    });
  }
  if (cause.class === "auth" || !cause.next?.includes("`ssh ")) return new AloftError(cause);
  const way = login.proxyCommand
    ? "Check that `ssh_proxy_command` works, and that its host can reach the machine's port 22."
    : "Check that your network and the machine's firewall allow port 22. A private address needs `ssh_proxy_command` or a VPN.";
  return new AloftError({ ...cause, next: way });
}
