import type { Route } from "../http/route.ts";
import { accountRoutes } from "./accounts.ts";
import { auditRoutes } from "./audit.ts";
import { clusterJobRoutes } from "./cluster-jobs.ts";
import { clusterRoutes } from "./clusters.ts";
import { dashboardRoutes } from "./dashboard.ts";
import { infraRoutes } from "./infra.ts";
import { managedJobRoutes } from "./managed-jobs.ts";
import { networkRoutes } from "./network.ts";
import { openApiRoutes } from "./openapi.ts";
import { operationRoutes } from "./operations.ts";
import { planningRoutes } from "./planning.ts";
import { requestRoutes } from "./requests.ts";
import { serviceRoutes } from "./services.ts";
import { spendRoutes } from "./spend.ts";
import { sshHostRoutes } from "./ssh-hosts.ts";
import { tunnelRoutes } from "./ssh-tunnel.ts";
import { storageRoutes } from "./storage.ts";
import { sweepRoutes } from "./sweep.ts";
import { uploadRoutes } from "./uploads.ts";
import { volumeRoutes } from "./volumes.ts";

/** Every route of the API. Where two paths could match, the earlier one does. */
export const ROUTES: Route[] = [
  ...accountRoutes,
  ...auditRoutes,
  ...infraRoutes,
  ...openApiRoutes,
  ...operationRoutes,
  ...planningRoutes,
  ...clusterRoutes,
  ...clusterJobRoutes,
  ...networkRoutes,
  ...tunnelRoutes,
  ...sshHostRoutes,
  ...managedJobRoutes,
  ...dashboardRoutes,
  ...requestRoutes,
  ...serviceRoutes,
  ...spendRoutes,
  ...sweepRoutes,
  ...storageRoutes,
  ...uploadRoutes,
  ...volumeRoutes,
];
