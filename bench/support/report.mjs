// A figure is { name, value, unit, limit, detail }. It meets its target if the value does not pass the limit.
import { availableParallelism, cpus, loadavg, totalmem } from "node:os";

export const isMet = ({ value, limit }) => Number.isFinite(value) && value > 0 && value <= limit;

export function describeMachine() {
  return {
    cpu: cpus()[0]?.model ?? "unknown",
    cores: availableParallelism(),
    memory_gb: Math.round(totalmem() / 2 ** 30),
    platform: `${process.platform}-${process.arch}`,
    node: process.version,
    load: Number(loadavg()[0].toFixed(1)),
  };
}

export function formatMachine({ cpu, cores, memory_gb, platform, node, load }) {
  return `${cpu}, ${cores} cores, ${memory_gb} GB, ${platform}, Node.js ${node}, load ${load} at the start`;
}

export function formatReport({ machine, suites }) {
  const rows = suites.flatMap((suite) => suite.figures.map((figure) => [suite.name, ...cellsOf(figure)]));
  const problems = suites.filter(({ reason }) => reason);
  const paragraphs = [
    formatMachine(machine),
    rows.length > 0 && table([["SUITE", "FIGURE", "MEASURED", "AT MOST", "VERDICT", "DETAIL"], ...rows]),
    problems.map(({ name, status, reason }) => `${name}: ${status}. ${reason}`).join("\n"),
  ];
  return paragraphs.filter(Boolean).join("\n\n");
}

function cellsOf({ name, value, unit, limit, met, detail = "" }) {
  const measured = Number(value).toFixed(value < 10 ? 2 : 1);
  return [name, `${measured} ${unit}`, String(limit), met ? "met" : "MISSED", detail];
}

export function table(rows) {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  const line = (row) => row.map((cell, column) => cell.padEnd(widths[column])).join("  ");
  return rows.map((row) => line(row).trimEnd()).join("\n");
}
