// `api logs --server-logs`. A home's own log is read from its file, as it is needed most when no server will start.
import { existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { aloftHome, homeLayout } from "../../base/home.ts";
import { cursorOfTail, readLogPage } from "../../base/rotating-log.ts";
import type { Connection } from "../../client/connection.ts";
import { failure } from "../../protocol/failure.ts";
import type { ServerLogEntry, ServerLogPage } from "../../protocol/operations.ts";
import { connect } from "../connect.ts";
import { EXIT } from "../exit-codes.ts";
import { dim, type Line, linesOf, red, yellow } from "../output/text.ts";
import type { Ui } from "../output/ui.ts";

const TONES = { info: dim, warn: yellow, error: red };

interface Source {
  path: string | null;
  pollMs: number;
  read(cursor: string | undefined): Promise<ServerLogPage>;
}

export async function showServerLog(ui: Ui, { tail, follow }: { tail: number; follow: boolean }) {
  const { connection } = connect();
  const source = connection.isRemote ? remoteLog(connection, tail) : ownLog(tail);
  let cursor: string | undefined;
  while (!ui.results.isClosed) {
    const page = await source.read(cursor);
    cursor = page.cursor;
    ui.print(...page.lines.flatMap(readable));
    await ui.results.flush();
    if (page.lines.length > 0) continue;
    if (!follow) break;
    await setTimeout(source.pollMs);
  }
  ui.report({ path: source.path });
  return EXIT.success;
}

function remoteLog(connection: Connection, tail: number): Source {
  const read = (cursor?: string) =>
    connection.json<ServerLogPage>({ method: "GET", path: "/api/server-log", query: { tail, cursor } });
  return { path: null, pollMs: 1000, read };
}

function ownLog(tail: number): Source {
  const path = homeLayout(aloftHome()).serverLog;
  if (!existsSync(path)) {
    throw failure("not_found", "The server has no log yet.", { next: "Run `aloft api start`." });
  }
  const read = async (cursor?: string) => readLogPage(path, cursor ?? (await cursorOfTail(path, tail)));
  return { path, pollMs: 200, read };
}

/** What a crash printed is no JSON, and is shown as it is. */
function readable(line: string): Line[] {
  const entry = parseEntry(line);
  if (!entry) return [line];
  const { error, ...fields } = entry.fields;
  const pairs = Object.entries(fields).map(([name, value]) => {
    const isWord = typeof value === "string" && /^[^\s"]+$/.test(value);
    return dim(` ${name}=${isWord ? value : JSON.stringify(value)}`);
  });
  const level = TONES[entry.level](entry.level.toUpperCase().padEnd(5));
  const trace = error === undefined ? [] : linesOf(String(error)).map((text) => `    ${text}`);
  return [[dim(entry.time), " ", level, " ", entry.message, ...pairs], ...trace];
}

function parseEntry(line: string): ServerLogEntry | undefined {
  try {
    const entry = JSON.parse(line) as ServerLogEntry;
    const hasText = typeof entry.time === "string" && typeof entry.message === "string";
    return hasText && Object.hasOwn(TONES, entry.level) && entry.fields ? entry : undefined;
  } catch {
    return undefined;
  }
}
