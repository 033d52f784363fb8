import type { AloftCommand } from "./command.ts";
import { flag, output, unusedConfig } from "./options.ts";

/** As `dashboard` and `ui`, and under `jobs`. */
export function defineDashboardCommand(command: AloftCommand, description = "Open the dashboard"): void {
  command
    .description(description)
    .addOptions(flag("--no-browser", "Only print the link"), unusedConfig(), output())
    .runs(async () => (await import("../commands/dashboard.ts")).dashboard);
}
