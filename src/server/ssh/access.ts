import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { SshAliasFile, type SshAliasOptions } from "../../config/ssh-alias-file.ts";
import { nodeAlias } from "../../protocol/ssh-alias.ts";
import { ensureKeyPair } from "../../providers/runtime/ssh-keys.ts";

/** `ssh CLUSTER` on the server's own machine: this installation's keys, and a host name for each node. */
export class SshAccess {
  readonly #folder: string;
  readonly #clientKeyFile: string;
  readonly #aliases: SshAliasFile;

  constructor(options: Pick<SshAliasOptions, "folder" | "userConfig" | "proxyCommand">) {
    this.#folder = options.folder;
    this.#clientKeyFile = join(options.folder, "client_key");
    this.#aliases = new SshAliasFile({ ...options, identityFile: this.#clientKeyFile, nodeAlias });
  }

  /** What a node's SSH server needs. The client's private key never leaves this machine. */
  credentials(): { hostKey: string; authorizedKey: string } {
    const { host, client } = this.#ensureKeys();
    return { hostKey: host.privateKey, authorizedKey: client.publicKey };
  }

  publicHostKey(): string {
    return this.#ensureKeys().host.publicKey;
  }

  writeAliases(...what: Parameters<SshAliasFile["write"]>): { warnings: string[] } {
    this.#ensureKeys();
    return this.#aliases.write(...what);
  }

  #ensureKeys() {
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    const host = ensureKeyPair(join(this.#folder, "host_key"));
    this.#aliases.trust(host.publicKey);
    return { host, client: ensureKeyPair(this.#clientKeyFile) };
  }
}
