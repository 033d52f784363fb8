// api move-db. The server's program does the work. The URL holds a password, so it is in no command line.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { ignore } from "../../base/async.ts";
import { aloftHome } from "../../base/home.ts";
import { serverFile } from "../../client/own-server.ts";
import { AloftError, type Failure, failure } from "../../protocol/failure.ts";
import { type DatabaseMove, MOVE_DATABASE, NO_DATABASE_URL } from "../../protocol/replicas.ts";
import { EXIT } from "../exit-codes.ts";
import type { Ui } from "../output/ui.ts";
import { readSecret } from "../prompt.ts";

type Outcome = { move: DatabaseMove } | { failure: Failure };

export async function moveDatabase(ui: Ui): Promise<number> {
  let outcome = await runMove("");
  if ("failure" in outcome && outcome.failure.code === NO_DATABASE_URL)
    outcome = await runMove(await readSecret(ui, "The database's URL (it is not shown):"));
  if ("failure" in outcome) throw new AloftError(outcome.failure);
  const { move } = outcome;
  const rows = Object.values(move.rows).reduce((sum, count) => sum + count, 0);
  ui.report(move, () => [
    `Moved ${rows} rows to the database at ${move.database}, and checked them.`,
    ...(move.saved_in ? [`Its URL is now in ${move.saved_in}.`] : []),
    `The old file is ${move.backup}. It holds secrets: delete it when you no longer need it.`,
    "Start the server again, with `aloft api start`.",
  ]);
  return EXIT.success;
}

async function runMove(url: string): Promise<Outcome> {
  const child = spawn(process.execPath, [serverFile(), MOVE_DATABASE], {
    env: { ...process.env, ALOFT_HOME: aloftHome() },
    stdio: ["pipe", "pipe", "inherit"],
  });
  child.stdin.on("error", ignore).end(url);
  const [printed, [code, signal]] = await Promise.all([text(child.stdout), once(child, "close")]);
  if (code === 0) return JSON.parse(printed) as Outcome;
  throw failure("system", `The move was cut short (${signal ?? `exit code ${code}`}).`, {
    next: "Nothing has been lost. Run it again.",
  });
}
