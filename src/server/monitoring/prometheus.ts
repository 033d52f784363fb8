// Prometheus's text format. Counting has to begin with the server, so it is kept small enough for an idle laptop.
export type Labels = Record<string, string>;

export const METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8";

function spell(labels: Labels): string {
  const escaped = (value: string) => value.replace(/[\\"]/g, "\\$&").replaceAll("\n", "\\n");
  const pairs = Object.entries(labels).map(([name, value]) => `${name}="${escaped(value)}"`);
  return pairs.length > 0 ? `{${pairs.join(",")}}` : "";
}

function family(name: string, type: string, help: string, samples: string[]): string {
  return [`# HELP ${name} ${help}`, `# TYPE ${name} ${type}`, ...samples, ""].join("\n");
}

export function gauge(name: string, help: string, values: number | [Labels, number][]): string {
  const all: [Labels, number][] = typeof values === "number" ? [[{}, values]] : values;
  const samples = all.map(([labels, value]) => `${name}${spell(labels)} ${value}`);
  return family(name, "gauge", help, samples);
}

export class Counter {
  readonly #name: string;
  readonly #help: string;
  readonly #counts = new Map<string, number>();

  /** The `known` series start at 0, so that the first event shows as an increase. */
  constructor(name: string, help: string, known: Labels[] = []) {
    this.#name = name;
    this.#help = help;
    for (const labels of known) this.add(labels, 0);
  }

  add(labels: Labels = {}, amount = 1): void {
    const key = spell(labels);
    this.#counts.set(key, (this.#counts.get(key) ?? 0) + amount);
  }

  render(): string {
    const samples = [...this.#counts].map(([labels, count]) => `${this.#name}${labels} ${count}`);
    return family(this.#name, "counter", this.#help, samples);
  }
}

export class Histogram {
  readonly #name: string;
  readonly #help: string;
  readonly #bounds: number[];
  readonly #series = new Map<string, { labels: Labels; sum: number; counts: number[] }>();

  constructor(name: string, help: string, bounds: number[]) {
    this.#name = name;
    this.#help = help;
    this.#bounds = [...bounds, Infinity];
  }

  observe(labels: Labels, value: number): void {
    const key = spell(labels);
    const series = this.#series.get(key) ?? { labels, sum: 0, counts: [] };
    this.#series.set(key, series);
    series.sum += value;
    series.counts = this.#bounds.map((bound, at) => (series.counts[at] ?? 0) + (value <= bound ? 1 : 0));
  }

  render(): string {
    const name = this.#name;
    const samples = [...this.#series].flatMap(([key, { labels, sum, counts }]) => [
      ...this.#bounds.map((bound, at) => {
        const le = bound === Infinity ? "+Inf" : String(bound);
        return `${name}_bucket${spell({ ...labels, le })} ${counts[at]}`;
      }),
      `${name}_sum${key} ${sum}`,
      `${name}_count${key} ${counts.at(-1)}`,
    ]);
    return family(name, "histogram", this.#help, samples);
  }
}
