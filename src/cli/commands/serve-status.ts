import { duration } from "../../base/times.ts";
import { failure } from "../../protocol/failure.ts";
import type { ServiceInfo } from "../../protocol/services.ts";
import { connect } from "../connect.ts";
import { sayUnmatched } from "../deletion.ts";
import { EXIT, usageError } from "../exit-codes.ts";
import { ago, nowSeconds, showsUsers, statusSpan } from "../output/format.ts";
import { table } from "../output/table.ts";
import { bold, type Line } from "../output/text.ts";
import { failureLines, type Ui } from "../output/ui.ts";

const REPLICAS_SHOWN = 10;

export async function status(
  ui: Ui,
  names: string[],
  flags: { verbose?: boolean; endpoint?: boolean; allUsers?: boolean },
) {
  if (names.includes("")) throw usageError("The name of a service cannot be empty.");
  const { services, unmatched } = await connect().services.status(names, { all_users: flags.allUsers });
  if (flags.endpoint) {
    const [service, another] = services;
    if (another) throw usageError("--endpoint needs exactly one service.", "Name one of them.");
    if (!service)
      throw failure("not_found", "There is no such service.", { next: "Run `aloft serve status`." });
    ui.report(service.endpoint, () => [service.endpoint ?? "-"]);
    return EXIT.success;
  }
  sayUnmatched(ui, "service", unmatched);
  const isVerbose = flags.verbose ?? false;
  ui.report(services, () => {
    if (services.length === 0) return names.length === 0 ? ["No existing services."] : [];
    return [
      ...serviceLines(services, isVerbose, flags.allUsers ?? false),
      ...replicaLines(services, isVerbose),
      ...services.flatMap(reasonLines),
    ];
  });
  return EXIT.success;
}

function readyOfAll({ replica_info: replicas }: ServiceInfo): string {
  const counted = replicas.filter(({ status }) => !status.startsWith("FAILED"));
  return `${counted.filter(({ status }) => status === "READY").length}/${counted.length}`;
}

function serviceLines(services: ServiceInfo[], isVerbose: boolean, allUsers: boolean): Line[] {
  return [
    bold("Services"),
    ...table(services, [
      ["NAME", (row) => row.name],
      ["USER", (row) => row.user_name, showsUsers(services, allUsers)],
      ["VERSION", (row) => row.active_versions.join(",")],
      ["UPTIME", (row) => (row.uptime === null ? null : duration(Math.max(0, nowSeconds() - row.uptime)))],
      ["STATUS", (row) => statusSpan(row.status)],
      ["REPLICAS", readyOfAll],
      ["ENDPOINT", (row) => row.endpoint],
      ["AUTOSCALING_POLICY", (row) => row.policy, isVerbose],
      ["LOAD_BALANCING_POLICY", (row) => row.load_balancing_policy, isVerbose],
      ["REQUESTED_RESOURCES", (row) => row.requested_resources_str, isVerbose],
    ]),
  ];
}

function replicaLines(services: ServiceInfo[], isVerbose: boolean): Line[] {
  const rows = services.flatMap(({ name, replica_info: replicas }) =>
    (isVerbose ? replicas : replicas.slice(-REPLICAS_SHOWN)).map((replica) => ({
      ...replica,
      service: name,
    })),
  );
  if (rows.length === 0) return [];
  const hidden = services.flatMap((service) => service.replica_info).length - rows.length;
  return [
    "",
    bold("Service Replicas"),
    ...table(rows, [
      ["SERVICE_NAME", (row) => row.service],
      ["ID", (row) => row.replica_id],
      ["VERSION", (row) => row.version],
      ["ENDPOINT", (row) => row.endpoint],
      ["LAUNCHED", (row) => ago(row.launched_at)],
      ["INFRA", (row) => row.infra],
      ["RESOURCES", (row) => (isVerbose ? row.resources_str_full : row.resources_str)],
      ["STATUS", (row) => statusSpan(row.status)],
      ["CLUSTER", (row) => row.name, isVerbose],
      [
        "REASON",
        (row) => (isVerbose ? row.failure_reason : row.failure?.message),
        rows.some((row) => row.failure),
      ],
    ]),
    ...(hidden > 0 ? [`${hidden} more are shown with --verbose.`] : []),
  ];
}

function reasonLines({ name, failure: cause }: ServiceInfo): Line[] {
  return cause ? ["", ...failureLines(cause, name)] : [];
}
