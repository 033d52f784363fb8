// Where `api deploy` puts a server in a node's home folder, for the node's agent to keep running.
import { join } from "node:path";

/** Marks the cluster in the records of the server that launched it. */
export const SERVER_LABEL = "hosts-aloft-server";

export function hostedLayout(nodeHome: string) {
  const folder = join(nodeHome, ".aloft-server");
  return {
    /** The server's ALOFT_HOME. */
    home: join(nodeHome, ".aloft"),
    /** A link that the agent keeps to its own Node.js. */
    node: join(nodeHome, ".aloft-node", "nodejs"),
    /** Runs the CLI of the current build, with the server's variables. */
    command: join(nodeHome, ".local", "bin", "aloft"),
    builds: join(folder, "builds"),
    current: join(folder, "current"),
    variables: join(folder, "variables"),
    keys: join(folder, "keys"),
    address: join(folder, "address"),
    /** `ID.pem` and `ID.key` for every certificate that the server has had. */
    certificates: join(folder, "certificates"),
    /** The files that a deploy has replaced, until the server has started without them. */
    replaced: join(folder, "replaced"),
    /** While this is fresh, the agent leaves the server alone. */
    installing: join(folder, "installing"),
  };
}
