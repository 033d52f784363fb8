// What `import … from "aloft"` gives. Each name here is a promise to users, which test/cli/sdk.test.ts pins.
export type { Cluster, Explanation, Job, Progress, ServerInfo, TimelineEvent } from "../protocol/api.ts";
export { AloftError, type Failure, type FailureClass } from "../protocol/failure.ts";
export type { JobExplanation, ManagedTask } from "../protocol/managed-jobs.ts";
export type { ServiceInfo } from "../protocol/services.ts";
export { Aloft } from "./aloft.ts";
export type { AloftOptions, CallOptions, Launched, LogOptions, Task, TaskOptions } from "./types.ts";
