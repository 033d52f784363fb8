import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { expect, onTestFinished } from "vitest";
import { ifExists } from "../../src/base/errors.ts";
import { lockHolder } from "../../src/base/lock.ts";
import { Client } from "../../src/client/client.ts";
import { installation, isRunning, ROOT } from "./installation.ts";
import { until } from "./until.ts";

const PROBE = { path: "/health", endpoint_probe_interval_seconds: 0.2, initial_delay_seconds: 60 };

/** A user with a service named `web`, whose replicas are real HTTP servers on `local`. */
export function serviceUser() {
  const replica = readFileSync(join(ROOT, "test/support/service-replica.mjs"), "utf8");
  const user = installation({ files: { "app/replica.mjs": replica } });
  const client = new Client({ home: user.home });
  const folder = (...path) => ifExists(() => readdirSync(join(user.home, ...path))) ?? [];
  let gates = 0;

  function write({ probe = {}, task = {}, envs = {}, ...service }) {
    const whole = {
      workdir: "app",
      resources: { infra: "local", ports: 8080 },
      envs: { WORD: "one", FAULT: "none", ...envs },
      service: { readiness_probe: { ...PROBE, ...probe }, min_ready_seconds: 1, ...service },
      run: `exec "${process.execPath}" replica.mjs # on ALOFT_PORT`,
      ...task,
    };
    writeFileSync(join(user.project, "web.yaml"), JSON.stringify(whole));
    return "web.yaml";
  }

  const web = {
    ...user,
    write,
    endpoint: "",
    async up(service, ...flags) {
      web.endpoint = (await user.json(["serve", "up", "-yn", "web", write(service), ...flags])).endpoint;
    },
    update: (service, ...flags) => user.ok(["serve", "update", "-y", "web", write(service), ...flags]),
    info: async () => (await client.services.status(["web"])).services[0],
    timeline: async () => (await client.services.why("web")).events.map(({ message }) => message).join("\n"),
    /** Such as `["v1 READY", "v2 STARTING"]`. */
    replicas: async () =>
      (await web.info()).replica_info.map(({ version, status }) => `v${version} ${status}`),
    async becomes(...wanted) {
      await expect.poll(web.replicas, { timeout: 60_000, interval: 100 }).toEqual(wanted);
    },
    ask: async (headers = {}) => (await fetch(web.endpoint, { headers })).json(),
    balancerPid: () => lockHolder(join(user.home, "balancers", folder("balancers")[0], "lock")),

    /** Its first token has arrived, and the rest is not sent until `finish` is called. */
    async stream() {
      const gate = join(user.root, `gate-${gates++}`);
      const reader = (await fetch(`${web.endpoint}/stream?gate=${gate}`)).body.getReader();
      const next = async () => Buffer.from((await reader.read()).value).toString();
      const first = JSON.parse(await next());
      const rest = next().catch(() => "cut off");
      const finish = () => {
        writeFileSync(gate, "");
        return rest;
      };
      return { ...first, finish };
    },

    /** Requests without a break, until `stop` gives the words that were answered and the requests that were lost. */
    load() {
      const words: string[] = [];
      const lost: string[] = [];
      let isOn = true;
      const clients = Array.from({ length: 3 }, async () => {
        for (; isOn; await setTimeout(10)) {
          try {
            const response = await fetch(web.endpoint);
            if (response.ok) words.push((await response.json()).word);
            else lost.push(`${response.status} ${await response.text()}`);
          } catch (error) {
            lost.push(`${error} ${error.cause}`);
          }
        }
      });
      onTestFinished(() => {
        isOn = false;
      });
      const flows = () => {
        const before = words.length;
        return until(() => words.length > before + 10);
      };
      async function stop() {
        await flows();
        isOn = false;
        await Promise.all(clients);
        return { words, lost };
      }
      return { flows, stop };
    },

    async downLeavesNothing() {
      const balancer = web.balancerPid();
      await user.ok(["serve", "down", "-y", "web"]);
      expect(await web.info()).toBeUndefined();
      expect(isRunning(balancer)).toBe(false);
      const places = ["local/nodes", "balancers", "services/snapshots", "services/logs"];
      expect(places.flatMap((place) => folder(place))).toEqual([]);
    },
  };
  return web;
}
