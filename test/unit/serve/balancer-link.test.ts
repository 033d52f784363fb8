import { expect, test } from "vitest";
import { systemClock } from "../../../src/base/clock.ts";
import { BalancerLink } from "../../../src/serve/balancer-link.ts";

test("a balancer's answer that comes after its next report does not replace that", async () => {
  const version = { number: 1, rules: { listen: {} }, task: { resources: [] }, scale: {}, backoff: {} };
  const record = {
    versions: [version],
    provenVersion: null,
    replicas: [],
    balancer: { revision: 0, port: 1 },
  };
  async function apply(_service, { revision }) {
    turn.heard = { report: { revision, backends: [{ id: 1, health: { isReady: true } }] }, at: 0 };
    return { port: 1, report: { revision, backends: [{ id: 1, health: null }] } };
  }
  const turn = {
    record,
    heard: null,
    world: { clock: systemClock, balancers: { apply, watch: () => new Promise(() => {}) } },
    commons: { records: () => [] },
    alarm: { ring() {} },
    change: async (edit) => edit({ service: record, notes: [] }),
  };
  expect(await new BalancerLink(turn).sync()).toBe(true);
  expect(turn.heard.report.backends).toEqual([{ id: 1, health: { isReady: true } }]);
});
