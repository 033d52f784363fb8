import { appendFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { cursorOfTail, readLogPage, rotate } from "../../src/base/rotating-log.ts";
import { healthCheck } from "../../src/server/monitoring/health.ts";
import { log } from "../../src/server/monitoring/log.ts";
import { scratch } from "../support/scratch.ts";

function readOn(path, cursor) {
  const page = readLogPage(path, cursor);
  if (page.lines.length === 0) return page;
  const rest = readOn(path, page.cursor);
  return { lines: [...page.lines, ...rest.lines], cursor: rest.cursor };
}

function captureLog() {
  const spy = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => spy.mockRestore());
  return () => spy.mock.calls.map(([line]) => JSON.parse(line));
}

test("a reader misses no line and sees none twice, however often the log is rotated between its reads", async () => {
  const folder = scratch();
  const path = join(folder, "log");
  appendFileSync(path, "a\nb\nhalf");
  const first = readOn(path, await cursorOfTail(path, 0));
  expect(first.lines).toEqual(["a", "b"]);
  appendFileSync(path, " done\n");
  for (const text of ["c\n", "d, longer than all before it\ne\n"]) {
    rotate(path, 2);
    appendFileSync(path, text);
  }
  expect(readOn(path, first.cursor).lines).toEqual(["half done", "c", "d, longer than all before it", "e"]);
  expect(readOn(path, await cursorOfTail(path, 3)).lines).toEqual(["c", "d, longer than all before it", "e"]);

  rotate(path, 1);
  expect(readdirSync(folder)).toEqual(["log", "log.1"]);
  expect(readOn(path, first.cursor).lines).toEqual(["d, longer than all before it", "e"]);
  rotate(path, 0);
  expect(readdirSync(folder)).toEqual(["log"]);
});

test("a line holds an error's causes, but not its other properties, a token or a URL's login", () => {
  const entries = captureLog();
  const cause = new Error(`postgres://ann:hush@db/aloft refused aloft_${"hush".repeat(8)}`);
  log("Lost:", Object.assign(new Error("outer", { cause }), { headers: { key: "hush" } }), { job: 3 });
  expect(entries()).toMatchObject([{ level: "error", message: "Lost:", fields: { job: 3 } }]);
  expect(entries()[0].fields.error).toContain("Caused by Error: postgres://[hidden]@db/aloft");
  expect(JSON.stringify(entries())).not.toContain("hush");
});

test("health follows the database, with one ping at a time however many ask", async () => {
  const entries = captureLog();
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const ping = vi.fn().mockResolvedValue("");
  const isHealthy = healthCheck(ping);
  const later = () => vi.advanceTimersByTime(1500) && isHealthy();
  expect(await Promise.all([isHealthy(), isHealthy()])).toEqual([true, true]);
  ping.mockRejectedValueOnce(new Error("refused"));
  expect([await later(), await isHealthy(), await later()]).toEqual([false, false, true]);
  ping.mockReturnValue(new Promise(() => {}));
  expect([await later(), await later()]).toEqual([false, false]);
  expect(ping).toHaveBeenCalledTimes(4);
  expect(entries().map(({ level }) => level)).toEqual(["error", "info", "error"]);
});
