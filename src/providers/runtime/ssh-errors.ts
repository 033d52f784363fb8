// What ssh says when it fails, as failures that name the hop and the next step.
import { quote, quoteAll } from "../../base/shell.ts";
import { type AloftError, type Failure, type FailureClass, failure } from "../../protocol/failure.ts";
import { EVERYWHERE, WHOLE_CLOUD } from "../../protocol/scopes.ts";
import { capitalize, lastLine, ONE_MACHINE } from "./channel.ts";
import { lastJump, loginFlags, type Route, type Target } from "./ssh-route.ts";

/** The code of a failure after which nobody knows how much of the command ran. */
export const CONNECTION_LOST = "connection_lost";
/** The code of a failure that is worth another try at once. */
export const PASSING = "ssh_passing";

interface Hop {
  route: Route;
  /** As in `jump host bastion`. */
  name: string;
  /** How it is reached, as in ` through jump host bastion`, or empty. */
  way: string;
  /** The command with which the user can try it. */
  login: string;
}

interface Rule {
  pattern: RegExp;
  class: FailureClass;
  explain(hop: Hop, match: RegExpExecArray): Omit<Failure, "class">;
}

/** Causes come before what they bring about. */
const RULES: Rule[] = [
  {
    pattern: /HOST IDENTIFICATION HAS CHANGED/,
    class: "auth",
    explain: ({ name, route }) => ({
      message: `The host key of ${name} has changed, so nothing was run there.`,
      detail: undefined,
      next: `It may be another machine. If you know why it changed, run \`ssh-keygen -f ${quote(route.knownHostsFile)} -R ${quote(route.knownHostsName)}\`.`,
      code: "host_key",
    }),
  },
  {
    pattern: /Host key verification failed/,
    class: "auth",
    explain: ({ name, login }) => ({
      message: `Your SSH config does not trust the host key of ${name}, so nothing was run there.`,
      next: `Add its key to your known hosts, and test it with ${login}.`,
      code: "host_key",
    }),
  },
  {
    pattern: /UNPROTECTED PRIVATE KEY FILE[\s\S]*?for '(.+)' are too open[\s\S]*Permission denied \(/,
    class: "auth",
    explain: ({ name }, [, file = ""]) => ({
      message: `The key ${file} for ${name} can be read by others, so ssh will not use it.`,
      detail: undefined,
      next: `Run \`chmod 600 ${quote(file)}\`.`,
      scope: EVERYWHERE,
    }),
  },
  {
    pattern: /Too many authentication failures/,
    class: "auth",
    explain: ({ name, login }) => ({
      message: `${name} was offered too many keys before the right one.`,
      next: `Set \`IdentityFile\` and \`IdentitiesOnly yes\` for it in your SSH config, and test it with ${login}.`,
    }),
  },
  {
    pattern: /System is booting up/,
    class: "eventual_consistency",
    explain: ({ name, login }) => ({
      message: `${name} is still booting.`,
      next: `Try again when ${login} works.`,
      code: PASSING,
    }),
  },
  {
    pattern: /(?:(\S+)@(\S+): )?Permission denied \(.*\)/,
    class: "auth",
    explain: ({ name, way, login, route }, [, user = route.user, host = route.hostname]) => {
      const isProxy = route.hasProxyCommand && ![route.hostname, route.knownHostsName].includes(host);
      const keys = route.target.identityFiles;
      const offered = keys.length > 0 && !isProxy ? `the key ${keys.join(" and ")}` : "your SSH keys";
      return {
        message: `${isProxy ? `Jump host ${host}, on the way to ${name},` : name + way} refused ${offered} for user ${user}.`,
        next: `Test it with ${login}. A key with a passphrase must be in your agent: run \`ssh-add\`.`,
      };
    },
  },
  {
    pattern: /administratively prohibited/,
    class: "permission",
    explain: ({ name, way, login }) => ({
      message: `Forwarding to ${name}${way} is not allowed.`,
      next: `Ask for \`AllowTcpForwarding\` there, or use another way in. Test it with ${login}.`,
    }),
  },
  {
    pattern: /Could not resolve hostname ([^\s]+?):? .*/,
    class: "unreachable",
    explain: ({ name, login }, [, host]) => ({
      message: `${name} cannot be reached: the name ${host} was not found.`,
      next: `Check the spelling and your network or VPN, and test it with ${login}.`,
      code: PASSING,
    }),
  },
  {
    pattern: /ControlPath too long|too long for Unix domain socket/,
    class: "invalid_request",
    explain: ({ name }) => ({
      message: `The path of the socket for the connection to ${name} is too long.`,
      next: "Shorten `ControlPath` if your SSH config sets one for a jump host. Otherwise, please report this.",
      scope: WHOLE_CLOUD,
    }),
  },
  {
    pattern: /connect to host (\S+) port \d+: .*|open failed: connect failed: .*/,
    class: "unreachable",
    explain: (hop, [, host = hop.route.hostname]) => {
      if (!hop.route.hasProxyCommand || host === hop.route.hostname) return cannotReach(hop);
      return {
        ...cannotReach(hop),
        message: `Jump host ${host}, on the way to ${hop.name}, cannot be reached.`,
      };
    },
  },
  {
    pattern: /.*(timed out|No route to host|Connection refused).*/,
    class: "unreachable",
    explain: cannotReach,
  },
  {
    pattern: /.*(kex_exchange_identification|banner exchange|Connection (closed|reset) by).*/,
    class: "unreachable",
    explain: ({ name, way, login }) => ({
      message: `The connection to ${name}${way} was closed before login.`,
      next: `The host may be booting or overloaded. Test it with ${login}.`,
      code: PASSING,
    }),
  },
  {
    pattern: /.*(open refused by peer|Address already in use|port forwarding failed).*/,
    class: "transient",
    explain: ({ name, login }) => ({
      message: `No channel to ${name} could be opened just now.`,
      next: `Try again, or test it with ${login}.`,
      code: PASSING,
    }),
  },
];

function cannotReach({ name, way, login }: Hop) {
  return {
    message: `${name} cannot be reached${way}.`,
    next: `Check that it is up, and test it with ${login}.`,
  };
}

export function hostLabel({ address, port }: Pick<Target, "address" | "port">): string {
  return `host ${address}${port === null ? "" : `:${port}`}`;
}

function hopOf(route: Route, destination: Target): Hop {
  const { target } = route;
  const isJump = target !== destination;
  const jump = lastJump(route);
  const proxy = route.hasProxyCommand ? " through its ProxyCommand" : "";
  const config = target.configFile ? ["-F", target.configFile] : [];
  return {
    route,
    name: isJump ? `jump ${hostLabel(target)} (on the way to ${destination.address})` : hostLabel(target),
    way: jump ? ` through jump ${hostLabel(jump)}` : proxy,
    login: `\`ssh ${quoteAll([...config, ...loginFlags(target), target.address])}\``,
  };
}

/** Why ssh could not log in at the end of `route`, which is `destination` or a jump host on the way to it. */
export function explainNoLogin(stderr: string, route: Route, destination = route.target): AloftError {
  const hop = hopOf(route, destination);
  for (const rule of RULES) {
    const match = rule.pattern.exec(stderr);
    if (!match) continue;
    const { message, ...rest } = rule.explain(hop, match);
    return failure(rule.class, capitalize(message), {
      detail: lastLine(match[0]),
      scope: ONE_MACHINE,
      ...rest,
    });
  }
  return failure(
    "unreachable",
    `Logging in to ${hop.name}${hop.way} failed for a reason that Aloft does not recognize.`,
    {
      detail: lastLine(stderr),
      next: `Test it with ${hop.login}.`,
      scope: ONE_MACHINE,
    },
  );
}

/** The login worked, or never ended, but bash did not start. */
export function explainNoShell(stderr: string, route: Route): AloftError {
  const { name, login } = hopOf(route, route.target);
  return failure("unreachable", `${capitalize(name)} did not start a shell.`, {
    detail: lastLine(stderr),
    next: `Check that the account may run commands, and that its start-up files wait for nothing. Test it with ${login}.`,
    scope: ONE_MACHINE,
  });
}

export function explainLoss(stderr: string, route: Route): AloftError {
  const { name, way, login } = hopOf(route, route.target);
  return failure("unreachable", `The connection to ${name}${way} was lost.`, {
    detail: /.*(not responding|closed by remote host|Broken pipe|Connection reset).*/
      .exec(stderr)?.[0]
      .trim(),
    next: `Check that it is up, and test it with ${login}.`,
    scope: ONE_MACHINE,
    code: CONNECTION_LOST,
  });
}
