import { expect, test } from "vitest";
import { stopAfter, thisMoment } from "../../src/server/replicas/watchdog.ts";

const MINUTE_MS = 60_000;

test.each(["steady", "wall"])(
  "nothing more begins once the %s clock has passed the lease's end",
  async (clock) => {
    const happened = [];
    const extend = stopAfter(MINUTE_MS, thisMoment(), () => happened.push("stop"));
    await Promise.resolve();
    happened.push("work");
    const now = thisMoment();
    extend({ ...now, [clock]: now[clock] - MINUTE_MS });
    await Promise.resolve();
    happened.push("late work");
    expect(happened).toEqual(["work", "stop", "late work"]);
  },
);
