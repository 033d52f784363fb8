// What the server's program does for `api move-db`, in place of serving.
import { mkdirSync } from "node:fs";
import { text } from "node:stream/consumers";
import { isMap, parseDocument } from "yaml";
import { readTextIfExists, writeAtomically } from "../../base/files.ts";
import { homeLayout } from "../../base/home.ts";
import { tryLock } from "../../base/lock.ts";
import { failure } from "../../protocol/failure.ts";
import { type DatabaseMove, NO_DATABASE_URL } from "../../protocol/replicas.ts";
import { DatabaseAddress } from "../../state/postgres/address.ts";
import { assertMovable, moveToPostgres } from "../../state/postgres/move.ts";
import { takeDatabaseAddress } from "./configuration.ts";

/** A URL that is not in the settings comes on standard input, and is then added to them. */
export async function moveDatabase(home: string): Promise<DatabaseMove> {
  assertMovable(home);
  // A server on SQLite is never a named replica.
  const { serverFolder, serverLock, serverSettings } = homeLayout(home, "");
  mkdirSync(serverFolder, { recursive: true, mode: 0o700 });
  if (!tryLock(serverLock)) {
    throw failure(
      "conflict",
      "Aloft's server is running, and its records would change as they were copied.",
      {
        next: "Run `aloft api stop` first. Jobs go on meanwhile.",
      },
    );
  }
  const configured = takeDatabaseAddress(home);
  if (configured) return { ...(await moveToPostgres(home, configured)), saved_in: null };

  const url = (await text(process.stdin)).trim();
  if (!url) {
    throw failure("invalid_request", "No database's URL has been given.", {
      code: NO_DATABASE_URL,
      next: "Give it on standard input, in ALOFT_DATABASE_URL, or as `database_url` in server.yaml.",
    });
  }
  const move = await moveToPostgres(home, new DatabaseAddress(url));
  const settings = parseDocument(readTextIfExists(serverSettings) ?? "");
  if (!isMap(settings.contents)) Object.assign(settings, { contents: settings.createNode({}) });
  settings.set("database_url", url);
  writeAtomically(serverSettings, settings.toString({ lineWidth: 0 }));
  return { ...move, saved_in: serverSettings };
}
