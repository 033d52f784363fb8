import { expect, test } from "vitest";
import { usableBytes } from "../../../src/base/disk-room.ts";

test("what ext4 keeps for itself is no room, even for root", () => {
  const full = { bsize: 4096, bfree: 1541, bavail: 0 };
  expect(usableBytes(full, true)).toBe(0);
  const withRootsShareLeft = { ...full, bfree: 500_000 };
  expect(usableBytes(withRootsShareLeft, true)).toBeGreaterThan(10 ** 9);
  expect(usableBytes(withRootsShareLeft, false)).toBe(0);
  expect(usableBytes({ bsize: 4096, bfree: 1000, bavail: 1000 }, true)).toBe(4_096_000);
});
