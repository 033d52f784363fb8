import fc from "fast-check";
import { expect, test } from "vitest";
import { webAddress } from "../../../src/dashboard/format.ts";
import { MAX_LINE_LENGTH, MAX_LINES, Terminal } from "../../../src/dashboard/logs/terminal.ts";

function linesOf(...chunks) {
  const terminal = new Terminal();
  for (const chunk of chunks) terminal.write(Buffer.from(chunk));
  return terminal.lines();
}
const textOf = ({ prefix, pieces }) => prefix + pieces.map(({ text }) => text).join("");

test.each([
  ["a\r\nb\n\nc", ["a", "b", "", "c"]],
  ["(train, pid=7)  10%\r 60%\r100%\n", ["(train, pid=7) 100%"]],
  ["(train, pid=7) \r10%\r\x1b[Kdone\r\n", ["(train, pid=7) done"]],
  ["1/3\b\b\b2/3", ["2/3"]],
  ["\x1b]8;;javascript:alert(1)\x07link\x1b]8;;\x1b\\\x1b[?25l\x1b(B\x07!", ["link!"]],
  ["\x1b]never ended\nnext", ["never ended", "next"]],
])("%j is shown as %j", (output, shown) => {
  expect(linesOf(output).map(textOf)).toEqual(shown);
});

test("colours of each kind become the theme's own, and a background's numbers are not read as codes", () => {
  const [line] = linesOf("\x1b[1;31ma\x1b[m\x1b[38;5;46mb\x1b[38;2;10;20;250mc\x1b[0;48;5;31md");
  expect(line.pieces.map(({ style }) => style)).toEqual(["red bold", "green", "blue", ""]);
});

test("where the bytes are split makes no difference", () => {
  const bytes = Buffer.from("(a, pid=1) \x1b[32mgrün ✓\x1b[0m\r\n(a, pid=1) 1%\r2%\x1b]0;title\x1b\\\nend");
  const cut = fc.integer({ min: 0, max: bytes.length });
  fc.assert(
    fc.property(cut, cut, (one, other) => {
      const [a, b] = [Math.min(one, other), Math.max(one, other)];
      const split = linesOf(bytes.subarray(0, a), bytes.subarray(a, b), bytes.subarray(b));
      expect(split).toEqual(linesOf(bytes));
    }),
    { numRuns: 500 },
  );
});

test("neither many lines nor one endless line is kept whole", () => {
  const lines = linesOf("x\n".repeat(3 * MAX_LINES), ...Array(100).fill("\x1b[31my\x1b[32mz".repeat(1000)));
  expect(lines).toHaveLength(MAX_LINES);
  expect(textOf(lines.at(-1))).toHaveLength(MAX_LINE_LENGTH + 1);
  expect(lines.at(-1).pieces.length).toBeLessThan(100);
});

test("only http and https are links", () => {
  const texts = [
    "https://a.example/x",
    "javascript:alert(1)//http://a",
    "data:text/html,x",
    "//a.example",
    "http://",
  ];
  expect(texts.filter(webAddress)).toEqual(["https://a.example/x"]);
});
