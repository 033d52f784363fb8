import { duration } from "../../base/times.ts";
import type { VolumeInfo } from "../../protocol/volumes.ts";
import { ago, nowSeconds, statusSpan } from "./format.ts";
import { table } from "./table.ts";
import { bold, type Line } from "./text.ts";
import { usedBy } from "./used-by.ts";

/** One table for each type. */
export function volumeLines(volumes: VolumeInfo[], verbose: boolean): Line[] {
  if (volumes.length === 0) return ["No existing volumes."];
  const types = [...new Set(volumes.map(({ type }) => type))];
  return types.flatMap((type, index): Line[] => {
    const rows = volumes.filter((volume) => volume.type === type);
    return [...(index > 0 ? [""] : []), [bold(`${type}:`)], ...tableOf(rows, verbose)];
  });
}

function tableOf(volumes: VolumeInfo[], verbose: boolean): Line[] {
  const hasPaths = volumes.some(({ config }) => config.host_path);
  const showsClaims = verbose && !hasPaths;
  const setting = (key: string) => (volume: VolumeInfo) => String(volume.config[key] ?? "");
  return table(volumes, [
    ["NAME", (volume) => volume.name],
    ["TYPE", (volume) => volume.type],
    ["INFRA", (volume) => volume.infra],
    ["SIZE", (volume) => volume.size && `${volume.size}Gi`],
    ["USER", (volume) => volume.user_name],
    ["WORKSPACE", (volume) => volume.workspace],
    ["AGE", (volume) => duration(Math.max(0, nowSeconds() - volume.launched_at))],
    ["STATUS", (volume) => statusSpan(volume.status)],
    ["LAST_USE", (volume) => ago(volume.last_attached_at)],
    ["USED_BY", (volume) => usedBy(volume, verbose)],
    ["IS_EPHEMERAL", (volume) => (volume.is_ephemeral ? "True" : "False"), !hasPaths],
    ["HOST_PATH", setting("host_path"), hasPaths],
    ["NAME_ON_CLOUD", (volume) => volume.name_on_cloud, showsClaims],
    ["STORAGE_CLASS", setting("storage_class_name"), showsClaims],
    ["ACCESS_MODE", setting("access_mode"), showsClaims],
    ["MESSAGE", (volume) => volume.error_message, showsClaims || volumes.some(({ failure }) => failure)],
  ]);
}
