/** The SSH host name of a node (0 is the head) that it has even when its cluster's name is taken. */
export function nodeAlias(cluster: string, node: number): string {
  return `${cluster}.${node}.aloft`;
}

/** The same for a node of a team's server, whose cluster may share its name with one of the user's own server. */
export function teamNodeAlias(cluster: string, node: number): string {
  return `${cluster}.${node}.team.aloft`;
}

/** What a remote client needs to write SSH aliases of its own. */
export interface SshHosts {
  /** The public key with which every node answers, as in `known_hosts`. */
  host_key: string;
  clusters: {
    name: string;
    nodes: number;
    name_on_cloud: string;
    /** Its setting `ssh.include_in_user_config`. */
    include_in_user_config: boolean;
    is_own: boolean;
    /** Listed only because it was asked for by name. */
    by_name: boolean;
  }[];
}
