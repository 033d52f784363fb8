import * as z from "zod";
import { isOwn, mayChange } from "../../state/owners.ts";
import { query } from "../http/input.ts";
import { route } from "../http/route.ts";
import { isReachable } from "../ssh/aliases.ts";

export const sshHostRoutes = [
  route({
    id: "listSshHosts",
    method: "GET",
    path: "/ssh-hosts",
    summary:
      "List the caller's clusters that take logins, and those of `names` that the caller may log in to",
    access: "viewer",
    query: z.strictObject({ names: query.list }),
    reply: { json: "SshHosts" },
    async handle({ visit: { world, aliases, caller }, query: { names } }) {
      // Managed jobs' clusters are left to be named, as there may be thousands.
      const own = (await world.store.clusters({ managed: false })).filter(({ user }) => isOwn(caller, user));
      const others = [...new Set(names)].filter((name) => !own.some((cluster) => cluster.name === name));
      const named = (await Promise.all(others.map((name) => world.store.cluster(name)))).flatMap(
        (found) => found ?? [],
      );
      return {
        host_key: aliases.publicHostKey(),
        clusters: [...own, ...named]
          .filter((cluster) => isReachable(cluster) && mayChange(caller, cluster.user))
          .map((cluster) => ({
            name: cluster.name,
            nodes: cluster.fleet?.allocation.nodes ?? 0,
            name_on_cloud: cluster.fleet?.allocation.nameOnCloud ?? "",
            include_in_user_config: cluster.fleet?.config.ssh?.include_in_user_config ?? true,
            is_own: isOwn(caller, cluster.user),
            by_name: named.includes(cluster),
          })),
      };
    },
  }),
];
