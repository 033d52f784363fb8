// The readers of what users write. test/unit/task/yaml.test.ts has more for tasks.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { CsvError, CsvReader } from "../../../src/catalog/csv.ts";
import { parsePriceList } from "../../../src/catalog/price-list.ts";
import { loadConfig } from "../../../src/config/load.ts";
import { loadNodePools } from "../../../src/config/node-pools.ts";
import { configSchema } from "../../../src/config/schema.ts";
import { loadServerSettings, serverSettingsSchema } from "../../../src/config/server-settings.ts";
import { failure } from "../../../src/protocol/failure.ts";
import { redactedYaml } from "../../../src/task/display.ts";
import { parseEnvFile } from "../../../src/task/env-file.ts";
import { task } from "../../../src/task/schema/task.ts";
import { decodeText } from "../../../src/task/text.ts";
import { loadVolumeFile } from "../../../src/task/volume-file.ts";
import { priceList } from "../../support/prices.ts";
import { cases, checkReader, damaged, shapedLike } from "../../support/properties.ts";
import { scratch } from "../../support/scratch.ts";
import { load, taskOf } from "../task/support.ts";

const YAML_SCRAPS = [
  ..."[]{}:,-#&*!|>'\"\t\r\n\0 $",
  "\n  ",
  "\n---\n",
  "<<: ",
  "&a ",
  "*a",
  "__proto__",
  ".inf",
];
const printable = fc.string({ unit: fc.constantFrom(..."ab1 \t\n#:'\"\\$={}-é😀"), maxLength: 12 });
const variables = fc.uniqueArray(
  fc.tuple(fc.constantFrom("A", "b_1", "__proto__", "constructor"), printable),
  {
    selector: ([name]) => name,
  },
);

/** What is read is stored as JSON, which must lose nothing of it. */
function storable(value) {
  expect(
    JSON.stringify(value, (_, item) => (typeof item === "number" && !Number.isFinite(item) ? "lost" : item)),
  ).toBe(JSON.stringify(value));
  return value;
}

const yamlLike = (schema, sample) =>
  fc.oneof(
    shapedLike(schema).map((value) => JSON.stringify(value)),
    damaged(sample, YAML_SCRAPS),
  );

describe("any text gives a value or a clear refusal", () => {
  test("a task", () => {
    const sample = `name: a
resources:
  any_of: [{accelerators: "L4:2", infra: aws/us-east-1}, {cpus: 4+, memory: 16GB}]
  ports: [8080, 9000-9010]
  autostop: {idle_minutes: 10, down: true}
  job_recovery: {max_restarts_on_errors: 2}
envs: {A: b}
file_mounts:
  /data: {source: "s3://bucket/\${A}", mode: COPY}
service: {readiness_probe: /health, replicas: 2}
run: |
  echo $A
`;
    checkReader(yamlLike(task, sample), 200, (text) => storable(load(text)).tasks.map(redactedYaml));
  });

  test("a volume", () => {
    const sample = "name: a\ntype: k8s-pvc\ninfra: kubernetes\nsize: 10Gi\nlabels: {a: b}\n";
    checkReader(damaged(sample, YAML_SCRAPS), 150, (text) =>
      storable(loadVolumeFile({ source: { file: "v", text } })),
    );
  });

  test("a config, over another", () => {
    const home = scratch();
    const sample = "aws:\n  labels: {a: b}\nkubernetes:\n  pod_config: {spec: {containers: [{name: a}]}}\n";
    const source = yamlLike(configSchema, sample).map((text) => ({ file: "config.yaml", text }));
    const layers = fc.record({ user: source, project: source, file: source }, { requiredKeys: [] });
    checkReader(layers, 200, (submission) => storable(loadConfig({ home, submission })));
  });

  test("--config", () => {
    const home = scratch();
    const assignment = damaged("kubernetes.pod_config.a.b=[1],aws.labels.c=d", [
      ...YAML_SCRAPS,
      ".",
      "=",
      "constructor",
    ]);
    const assignments = fc.array(assignment, { minLength: 1, maxLength: 2 });
    checkReader(fc.record({ assignments }), 200, (submission) => storable(loadConfig({ home, submission })));
  });

  test.each([
    ["server.yaml", loadServerSettings, yamlLike(serverSettingsSchema, "port: 80\nlimits: {body_mb: 1.5}\n")],
    [
      "ssh_node_pools.yaml",
      loadNodePools,
      damaged("a:\n  user: me\n  hosts: [b, {ip: c, port: 22}]\n", YAML_SCRAPS),
    ],
  ])("%s", (name, read, texts) => {
    const home = scratch();
    checkReader(texts, 100, (text) => {
      writeFileSync(join(home, name), text);
      return storable(read(home));
    });
  });

  test("a price list", () => {
    const sample = priceList("small,L4,1,2,7.5,0.2,0.1,north,north-a", '"big",,,8,32,1.5,,south,');
    const texts = damaged(sample, [
      ...',;"\t\r\n\0.-é',
      "1e999",
      "nan",
      "__proto__",
      "\ufeff",
      "9".repeat(400),
    ]);
    checkReader(texts, 600, (text) => {
      try {
        const { machines, rows } = parsePriceList(Buffer.from(text));
        const prices = machines.flatMap((machine) => [...machine.prices.onDemand, ...machine.prices.spot]);
        const sizes = machines.flatMap(({ cpus, memoryGb, accelerator }) => [
          cpus,
          memoryGb,
          accelerator?.count,
        ]);
        expect(prices).toHaveLength(2 * rows);
        expect([...prices, ...sizes].filter((number) => number < 0 || number === Infinity)).toEqual([]);
        return machines;
      } catch (error) {
        throw error instanceof CsvError ? failure("invalid_request", error.message) : error;
      }
    });
  });

  test("bytes in no known encoding", () => {
    const mark = fc.constantFrom([], [0xff, 0xfe], [0xfe, 0xff], [0xef, 0xbb, 0xbf], [0xff, 0xfe, 0, 0]);
    const bytes = fc
      .tuple(mark, fc.uint8Array({ maxLength: 9 }))
      .map(([first, rest]) => Buffer.from([...first, ...rest]));
    checkReader(bytes, 500, (content) => decodeText("f", content));
  });
});

describe("what is written is read back", () => {
  test("a task's variables and script, in every style of YAML", () => {
    const style = fc.constantFrom("PLAIN", "QUOTE_SINGLE", "QUOTE_DOUBLE", "BLOCK_LITERAL");
    const property = fc.property(variables, printable, style, (envs, script, defaultStringType) => {
      const run = `echo ${script}`;
      const options = { version: "1.1", defaultStringType, defaultKeyType: "PLAIN" };
      const document = { envs: Object.fromEntries(envs), run };
      const text = stringify(document, options);
      // The writer cannot put some blank texts in a block, and does not know that YAML 1.1 reserves a lone =.
      fc.pre(!/: =$/m.test(text));
      fc.pre(JSON.stringify(parse(text)) === JSON.stringify(document));
      const read = taskOf(text);
      expect([Object.entries(read.envs), read.run]).toEqual([envs, run]);
    });
    fc.assert(property, cases(150));
  });

  test("an env file's variables", () => {
    const quoted = (value) => `'${value.replace(/['\\]/g, "\\$&")}'`;
    const property = fc.property(variables, fc.constantFrom("\n", "\r\n"), (envs, lineEnd) => {
      fc.pre(envs.every(([, value]) => !value.includes("${")));
      const text = envs.map(([name, value]) => `${name}=${quoted(value)}${lineEnd}`).join("");
      expect(Object.entries(parseEnvFile({ file: ".env", text }, {}))).toEqual(envs);
    });
    fc.assert(property, cases(300));
  });

  test("a table's cells, whatever the separator, line end and encoding", () => {
    const cell = fc
      .string({ unit: fc.constantFrom(...'a1 ,;\t"\né'), maxLength: 6 })
      .map((text) => text.trim());
    const form = fc.record({
      separator: fc.constantFrom(",", ";", "\t"),
      lineEnd: fc.constantFrom("\n", "\r\n"),
      encoding: fc.constantFrom("utf8", "utf16le"),
    });
    const rows = fc.array(fc.tuple(cell.filter(Boolean), cell, cell), { maxLength: 4 });
    const property = fc.property(rows, form, (table, { separator, lineEnd, encoding }) => {
      const quoted = (text) =>
        /["\n]/.test(text) || text.includes(separator) ? `"${text.replaceAll('"', '""')}"` : text;
      const lines = [["A", "B", "C"], ...table].map((row) => row.map(quoted).join(separator) + lineEnd);
      const csv = new CsvReader(Buffer.from(`\ufeff${lines.join("")}`, encoding));
      const read = [];
      while (csv.next()) read.push(["A", "B", "C"].map((name) => csv.text(csv.column(name))));
      expect(read).toEqual(table);
    });
    fc.assert(property, cases(500));
  });
});
