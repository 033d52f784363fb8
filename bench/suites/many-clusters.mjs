// `status` of a great many clusters, which are copies of one real record.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { installation } from "../support/installation.mjs";
import { peakMb } from "../support/memory.mjs";
import { editRecords } from "../support/records.mjs";
import { againstNode } from "../support/timing.mjs";

export const needs = ["linux"];

/** Nothing stands behind the copies, so they are taken away again before a refresh or a `down` meets them. */
async function withCopies(user, count, work) {
  const change = async (edit) => {
    await user.aloft(["api", "stop"]);
    editRecords(join(user.home, "state.db"), edit);
  };
  await change((database) => {
    const record = JSON.parse(database.prepare("select data from clusters").get().data);
    const insert = database.prepare("insert into clusters (name, data) values (?, ?)");
    for (let copy = 1; copy < count; copy++) {
      const name = `copy-${copy}`;
      insert.run(name, JSON.stringify({ ...record, name, id: randomUUID() }));
    }
  });
  try {
    return await work();
  } finally {
    await change((database) => database.exec("delete from clusters where name like 'copy-%'"));
  }
}

export async function* measure() {
  const user = installation();
  await user.launchLocal("original");

  const statusOf = (count, limit, samples) =>
    withCopies(user, count, async () => {
      const name = `status of ${count.toLocaleString("en")} clusters`;
      const time = await againstNode(user, { name, limit, samples }, async () => {
        const result = await user.aloft(["status"]);
        assert.equal(result.stdout.match(/ UP /g).length, count);
        return result;
      });
      return { time, memoryMb: peakMb(await user.serverPid()) };
    });

  const thousand = await statusOf(1000, 6, 21);
  yield thousand.time;
  const tenThousand = await statusOf(10_000, Math.floor(10 * thousand.time.value), 5);
  yield tenThousand.time;
  yield {
    name: "server with 10,000 clusters",
    value: tenThousand.memoryMb,
    unit: "MB",
    limit: Math.floor(10 * thousand.memoryMb),
    detail: `at its peak; ${Math.round(thousand.memoryMb)} MB with 1,000`,
  };
}
