import type * as api from "./api.ts";
import type * as buckets from "./buckets.ts";
import type * as jobs from "./managed-jobs.ts";
import type * as planning from "./planning.ts";
import type * as services from "./services.ts";
import type * as spending from "./spending.ts";
import type * as volumes from "./volumes.ts";

/** The types that routes name as their replies. The compiler holds each handler to its own. */
export interface Replies {
  AcceptedRequest: api.AcceptedRequest;
  CancelResult: api.CancelResult;
  CheckReport: api.CheckReport;
  ClusterNetwork: api.ClusterNetwork;
  Explanation: api.Explanation;
  Health: api.Health;
  HookLog: api.HookLog;
  Job: api.Job;
  JobLog: api.JobLog;
  LaunchPreview: api.LaunchPreview;
  Progress: api.Progress;
  RequestInfo: api.RequestInfo;
  RequestUpdate: api.RequestUpdate;
  ServerInfo: api.ServerInfo;
  StatusReport: api.StatusReport;
  StorageDeleted: buckets.StorageDeleted;
  StorageReport: buckets.StorageReport;
  AcceptedJobs: jobs.AcceptedJobs;
  JobCancelResult: jobs.JobCancelResult;
  JobExplanation: jobs.JobExplanation;
  JobPreview: jobs.JobPreview;
  JobQueueReport: jobs.JobQueueReport;
  ManagedTaskLog: jobs.ManagedTaskLog;
  GpuReport: planning.GpuReport;
  PlanReport: planning.PlanReport;
  AcceptedService: services.AcceptedService;
  ServiceExplanation: services.ServiceExplanation;
  ServicePreview: services.ServicePreview;
  ServiceRemoved: services.ServiceRemoved;
  ServiceReport: services.ServiceReport;
  ClusterCost: spending.ClusterCost;
  SpendReport: spending.SpendReport;
  SweepReport: spending.SweepReport;
  VolumeApplied: volumes.VolumeApplied;
  VolumeDeleted: volumes.VolumeDeleted;
  VolumeReport: volumes.VolumeReport;
}
