// Commands on the server's node, through the agent's SSH server. Nothing of them reaches a job's log or a timeline.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { errorCode } from "../../base/errors.ts";
import { homeLayout } from "../../base/home.ts";
import { hostedLayout } from "../../base/hosted-server.ts";
import { quoteAll } from "../../base/shell.ts";
import { failure } from "../../protocol/failure.ts";
import { nodeAlias } from "../../protocol/ssh-alias.ts";

/** Relative to the node's home folder, in which every command begins. */
export const ON_NODE = hostedLayout(".");
/** What comes before it was printed by the login's start-up files. */
const MARK = "--aloft-output--";

export class NodeShell {
  readonly #home: string;
  readonly #cluster: string;

  constructor(home: string, cluster: string) {
    this.#home = home;
    this.#cluster = cluster;
  }

  /** `command` shows in the process lists of both machines, so a secret goes in `input`. Gives the output. */
  async run(doing: string, command: string, input: string | Buffer = ""): Promise<string> {
    const config = join(homeLayout(this.#home).ssh, "config");
    const whole = `cd && umask 077 && echo ${MARK} && ${command}`;
    const ssh = spawn("ssh", ["-F", config, "-T", "--", nodeAlias(this.#cluster, 0), whole], {
      env: { ...process.env, ALOFT_HOME: this.#home, ALOFT_ENDPOINT: "local" },
    });
    ssh.stdin.on("error", () => {}).end(input);
    const outcome = Promise.all([once(ssh, "close"), text(ssh.stdout), text(ssh.stderr)]);
    const [[code], output, errors] = await outcome.catch((error) => {
      if (errorCode(error) !== "ENOENT") throw error;
      throw failure("system", "There is no `ssh` on this machine.", { next: "Install the OpenSSH client." });
    });
    if (code === 0) return output.slice(output.indexOf(MARK) + MARK.length + 1);
    throw failure("system", `${doing} failed on cluster ${this.#cluster}.`, {
      detail: errors.trim() || `It ended with exit code ${code}.`,
    });
  }

  /** The script's text travels on standard input, and so may hold secrets. */
  script(doing: string, lines: string[]): Promise<string> {
    // In braces, bash reads all of it before it runs any, so a broken connection cannot leave half done.
    return this.run(doing, "bash -e -s", `{\n${lines.join("\n")}\n} </dev/null\n`);
  }

  /** A command of the node's own CLI, which reaches the server over its private socket. */
  async aloft<Reply>(doing: string, ...args: string[]): Promise<Reply> {
    return JSON.parse(await this.run(doing, quoteAll([ON_NODE.command, ...args, "-o", "json"])));
  }
}
