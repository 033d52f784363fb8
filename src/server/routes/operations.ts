import * as z from "zod";
import { homeLayout } from "../../base/home.ts";
import { cursorOfTail, readLogPage } from "../../base/rotating-log.ts";
import { API_VERSION } from "../../protocol/api.ts";
import { query } from "../http/input.ts";
import { route } from "../http/route.ts";
import { healthCheck } from "../monitoring/health.ts";
import { renderMetrics } from "../monitoring/metrics.ts";
import { METRICS_CONTENT_TYPE } from "../monitoring/prometheus.ts";

const logQuery = z.strictObject({
  tail: query.count,
  cursor: query.text.refine((text) => !text || /^\w*:\d{1,15}$/.test(text), "expected a page's cursor"),
});

let isHealthy: (() => Promise<boolean>) | undefined;

export const operationRoutes = [
  route({
    id: "getHealth",
    method: "GET",
    path: "/health",
    summary: "Tell whether the server can work. The status is 503 while its database is out of reach",
    access: "public",
    reply: { json: "Health" },
    async handle({ visit: { world, replica }, outgoing }) {
      isHealthy ??= healthCheck(() => world.store.installation());
      const status = (await isHealthy()) ? ("healthy" as const) : ("unhealthy" as const);
      if (status === "unhealthy") outgoing.statusCode = 503;
      return { status, api_version: API_VERSION, replica: replica && { role: replica.role } };
    },
  }),
  route({
    id: "getMetrics",
    method: "GET",
    path: "/metrics",
    summary: "Give the server's metrics in Prometheus's text format",
    access: "viewer",
    reply: "text",
    async handle({ visit, outgoing }) {
      const text = await renderMetrics(visit);
      outgoing.writeHead(200, { "content-type": METRICS_CONTENT_TYPE }).end(text);
    },
  }),
  route({
    id: "getServerLog",
    method: "GET",
    path: "/server-log",
    summary: "Read a page of the server's own log, from a cursor or else from its last `tail` lines",
    access: "admin",
    query: logQuery,
    reply: { json: "ServerLogPage" },
    async handle({ visit, query: { cursor, tail = 0 } }) {
      const path = homeLayout(visit.home).serverLog;
      return readLogPage(path, cursor || (await cursorOfTail(path, tail)));
    },
  }),
  route({
    id: "getHoldings",
    method: "GET",
    path: "/holdings",
    summary: "Count what would be forgotten if this server were lost",
    access: "socket",
    reply: { json: "Holdings" },
    async handle({ visit: { world, jobs, serving } }) {
      const unfinished = Object.values(await jobs.count({ skip_finished: true }));
      return {
        clusters: (await world.store.clusters()).length,
        managed_jobs: unfinished.reduce((sum, count) => sum + count, 0),
        services: serving.list().length,
        volumes: (await world.store.volumes()).length,
      };
    },
  }),
];
