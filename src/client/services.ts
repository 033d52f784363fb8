import type { ExecBody, PreviewBody } from "../protocol/api.ts";
import type {
  AcceptedService,
  ServiceDownBody,
  ServiceExplanation,
  ServicePreview,
  ServiceRemoved,
  ServiceReport,
  ServiceUpdateBody,
} from "../protocol/services.ts";
import { type Connection, newRequestId } from "./connection.ts";
import type { UploadOptions } from "./uploads.ts";

const servicePath = (name: string) => `/api/services/${encodeURIComponent(name)}`;

/** Replicas of a task, kept alive behind one endpoint. */
export class Services {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** What `up` or `update` would do. Nothing is created. */
  preview(name: string, kind: "up" | "update", body: PreviewBody): Promise<ServicePreview> {
    return this.#connection.postTask(`${servicePath(name)}/${kind}/preview`, "service-preview", body);
  }

  /** Returns once the endpoint exists, which is before any replica is ready. */
  async up(
    name: string,
    service: Omit<ExecBody, "request_id">,
    options?: UploadOptions,
  ): Promise<AcceptedService> {
    const body = { ...service, request_id: await newRequestId() };
    return this.#connection.postTask(`${servicePath(name)}/up`, "service", body, options);
  }

  /** Returns once the new version is stored. */
  async update(
    name: string,
    service: Omit<ServiceUpdateBody, "request_id">,
    options?: UploadOptions,
  ): Promise<AcceptedService> {
    const body = { ...service, request_id: await newRequestId() };
    return this.#connection.postTask(`${servicePath(name)}/update`, "service", body, options);
  }

  /** `names` may hold the patterns `*`, `?` and `[…]`. */
  status(names: string[] = [], query: { all_users?: boolean } = {}): Promise<ServiceReport> {
    return this.#connection.json({ method: "GET", path: "/api/services", query: { ...query, names } });
  }

  why(name: string): Promise<ServiceExplanation> {
    return this.#connection.json({ method: "GET", path: `${servicePath(name)}/why` });
  }

  down(name: string, body: ServiceDownBody = {}): Promise<ServiceRemoved> {
    return this.#connection.json({ method: "POST", path: `${servicePath(name)}/down`, body });
  }

  balancerLog(name: string): Promise<Buffer> {
    return this.#connection.bytes({ method: "GET", path: `${servicePath(name)}/balancer/log` });
  }

  /** What was kept of a failed replica's log. A live replica's is that of the job on its cluster. */
  keptLog(name: string, replica: number): Promise<Buffer> {
    const path = `${servicePath(name)}/replicas/${replica}/log`;
    return this.#connection.bytes({ method: "GET", path });
  }
}
