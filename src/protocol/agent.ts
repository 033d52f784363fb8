// What the server says to an agent, and a head to its workers. Messages only ever gain optional fields:
// nodes outlive the server that made them, and a head may be upgraded a moment before its workers.
import * as z from "zod";
import { plural } from "../base/words.ts";
import type { CancelResult, Job, JobLog } from "./api.ts";
import { FAILURE_CLASSES, type Failure } from "./failure.ts";
import { JOB_STATUSES } from "./statuses.ts";
import { bucketAccessSchema } from "./storage.ts";
import { WAIT_FOR } from "./submission.ts";

export const AGENT_PROTOCOL = "v1";

const nothing = z.object({});
const texts = z.record(z.string(), z.string());
const variables = z.array(z.tuple([z.string().regex(/^[A-Za-z_][A-Za-z0-9_]*$/), z.string()]));
const hookEvent = z.enum(["stop", "preemption", "down"]);

const MAX_WORDS_LENGTH = 16_000;
const words = z.string().overwrite((text) => text.slice(0, MAX_WORDS_LENGTH));
/** They tell a client of its own standing with the server, and would sign it out or make it wait. */
const SERVERS_CODES = ["unauthenticated", "forbidden", "budget_spent", "rate_limited", "server_outdated"];

/** A node's user can make it say anything, and what it says is stored and shown to everyone. */
export const failureSchema: z.ZodType<Failure> = z.object({
  class: z.enum(FAILURE_CLASSES).catch("unrecognized"),
  message: words,
  detail: words.optional().catch(undefined),
  next: words.optional().catch(undefined),
  code: words
    .refine((code) => !SERVERS_CODES.includes(code))
    .optional()
    .catch(undefined),
  scope: z
    .object({
      place: z.enum(["zone", "region", "cloud", "everywhere"]),
      shape: z.enum(["same", "market", "any"]),
    })
    .optional()
    .catch(undefined),
});

/** For `ssh` between ranks. Every node of the cluster logs in with this key, and answers with it. */
const rankAccessSchema = z.object({
  key: z.object({ privateKey: z.string(), publicKey: z.string() }),
  nodes: z.int().positive(),
});
export type RankAccess = z.infer<typeof rankAccessSchema>;

/** Where each node takes logins from the others. */
export const peersSchema = z.object({
  cluster: z.string(),
  nodes: z.array(z.object({ ip: z.string(), sshPort: z.int().nullish() })),
});
export type Peers = z.infer<typeof peersSchema>;

export const membershipSchema = z.object({
  index: z.int().min(0),
  /** Lets the head in, and nobody else. */
  secret: z.string().min(32),
  ssh: z.object({ hostKey: z.string(), authorizedKey: z.string() }),
  ranks: rankAccessSchema.optional(),
  /** `provision.install_conda` and `runtime.miniforge_mirror`. */
  conda: z.object({ install: z.boolean().optional(), mirror: z.string().optional() }).optional(),
});

export const topologySchema = z.object({
  cluster: z.object({
    cluster_name: z.string(),
    cloud: z.string(),
    region: z.string().nullable(),
    zone: z.string().nullable(),
  }),
  nodes: z.array(
    z.object({
      ip: z.string(),
      port: z.int().nullable(),
      sshPort: z.int().nullish(),
      cpus: z.number(),
      devices: z.array(z.int()),
    }),
  ),
  workerSilenceSeconds: z.number().positive(),
});
export type Topology = z.infer<typeof topologySchema>;

export const autostopSchema = z.object({
  idleMinutes: z.number().min(0),
  down: z.boolean(),
  waitFor: z.enum(WAIT_FOR),
});
export const hookSchema = z.object({
  run: z.string(),
  events: z.array(hookEvent),
  timeoutSeconds: z.number(),
});

export const jobScriptsSchema = z.object({
  setup: z.string().nullable(),
  run: z.string().nullable(),
  /** The task's envs, then its secrets. */
  variables,
});

export const jobHeaderSchema = z.object({
  /** Submitting the same id again gives the same job. */
  submissionId: z.string(),
  name: z.string().nullable(),
  user: z.object({ id: z.string(), name: z.string() }),
  nodes: z.int().positive(),
  /** How many of those make one of the task's `num_nodes`. Default: 1. */
  hosts: z.int().positive().optional(),
  /** For each node. */
  accelerator: z.object({ name: z.string(), count: z.number().positive() }).nullable(),
  metadata: texts,
  /** What a managed job needs of the node, so that it holds while the server is off. */
  managed: z
    .object({
      /** How long after the job the cluster removes itself. */
      lingerSeconds: z.object({ usually: z.number(), afterFailure: z.number() }),
      /** The job is ended with this failure once it has run that long. */
      limit: z.object({ seconds: z.number(), failure: failureSchema }).nullable(),
    })
    .optional(),
});
export type JobHeader = z.infer<typeof jobHeaderSchema>;

/** The machine is about to be taken away. */
const noticeSchema = z.object({ message: z.string(), graceSeconds: z.number().min(0) });
export type Notice = z.infer<typeof noticeSchema>;

export const stepIdSchema = z.string().regex(/^\d+-(setup|run)$/);
const stepSpecSchema = z.object({
  script: z.string(),
  variables,
  /** The GPUs to show. Null: all of the node's. */
  devices: z.array(z.int()).nullable(),
  /** Under ~/sky_logs. */
  logFile: z.string().regex(/^\d+-[\w.-]*\/tasks\/[\w-]+\.log$/),
});
export type StepSpec = z.infer<typeof stepSpecSchema>;

const stepEndSchema = z.object({
  /** Null if the script never ran or its end was not seen, which `lost` then explains. */
  exitCode: z.int().nullable(),
  lost: z.string().nullable(),
  /** Whether Aloft ended it. */
  killed: z.boolean(),
  /** An age, since nodes' clocks differ. */
  endedMsAgo: z.number(),
  logSize: z.int(),
  /** A process was killed for memory while the step ran. */
  ranOutOfMemory: z.boolean().optional(),
  /** So its log may lack some of its output. */
  wasDiskFull: z.boolean().optional(),
});
export type StepEnd = z.infer<typeof stepEndSchema>;

const nodeReportSchema = z.object({
  nodeId: z.string(),
  cpus: z.number(),
  devices: z.array(z.int()),
  /** Where a worker listens for its head. */
  port: z.int().nullable(),
  /** Where it listens for logins from the cluster's nodes. */
  sshPort: z.int().nullish(),
  terminals: z.int(),
  /** Equal on machines whose loopback is the same. */
  networkId: z.string().optional(),
});
export type NodeReport = z.infer<typeof nodeReportSchema>;

const idleReportSchema = z.object({
  /** Set once autostop has fired. */
  retiring: z.enum(["stop", "down"]).nullable(),
  busyWith: z.string().nullable(),
  firesInSeconds: z.number().nullable(),
  /** What is in force. It differs from the server's record if the answer to `setPolicy` was lost. */
  autostop: autostopSchema.nullable().optional(),
});
export type IdleReport = z.infer<typeof idleReportSchema>;

const jobSchema: z.ZodType<Job> = z.object({
  job_id: z.int(),
  job_name: z.string().nullable(),
  username: z.string(),
  user_hash: z.string(),
  submitted_at: z.number(),
  start_at: z.number().nullable(),
  end_at: z.number().nullable(),
  resources: z.string(),
  status: z.enum(JOB_STATUSES),
  log_path: z.string(),
  metadata: texts,
  links: texts,
  exit_codes: z.array(z.int().nullable()).nullable(),
  waiting_for: z.string().nullable(),
  log_warning: z.string().nullable().default(null),
  failure_reason: z.string().nullable(),
  failure: failureSchema.nullable(),
});

const jobLogSchema: z.ZodType<JobLog> = z.object({
  job: jobSchema,
  start: z.int(),
  size: z.int(),
  complete: z.boolean(),
  files: z.array(z.string()),
});

const jobNewsSchema = z.object({
  /** Null if the node was never given it. */
  job: jobSchema.nullable(),
  /** `data` is base64, and holds bytes from `start` on, not always up to `size`. */
  log: z.object({ start: z.int(), size: z.int(), data: z.string() }),
  /** Its scripts have exited, `size` is final, and no hook is still saving its work. */
  isOver: z.boolean(),
});
export type JobNews = z.infer<typeof jobNewsSchema>;

/** What a head leaves with its provider when a managed job succeeds, and again before it removes itself. */
export const lastWordsSchema = z.object({
  /** Null until it removes itself. */
  leftAt: z.number().nullable(),
  jobs: z.array(jobNewsSchema.extend({ submissionId: z.string() })),
});
export type LastWords = z.infer<typeof lastWordsSchema>;

const cancelResultSchema: z.ZodType<CancelResult> = z.object({
  cancelled: z.array(z.int()),
  already_finished: z.array(z.int()),
  not_found: z.array(z.int()),
});

const CACHE_OPTIONS = [
  "transfers",
  "buffer_size",
  "vfs_cache_max_size",
  "vfs_cache_max_age",
  "vfs_read_ahead",
  "vfs_read_chunk_size",
  "vfs_read_chunk_streams",
  "vfs_write_back",
] as const;

/** A bucket, or a part of one, at a destination. It holds secrets. */
export const attachmentSchema = z.object({
  /** `~/…`, or absolute. */
  destination: z.string(),
  access: bucketAccessSchema.refine(({ bucket }) => /^\w[^/]*$/.test(bucket), "is no bucket's name"),
  /** A prefix, or for `COPY` an object too. Empty for the whole bucket. */
  subPath: z.string().refine((path) => !path.split("/").includes(".."), "leads out of the bucket"),
  mode: z.enum(["MOUNT", "MOUNT_CACHED", "COPY"]),
  readOnly: z.boolean(),
  options: z.partialRecord(z.enum(CACHE_OPTIONS), z.union([z.string(), z.number()])),
});
export type Attachment = z.infer<typeof attachmentSchema>;

const mountedSchema = z.object({
  destination: z.string(),
  url: z.string(),
  expiresAt: z.number().nullable(),
});
export type MountedBucket = z.infer<typeof mountedSchema>;
const mountsSchema = z.object({ mounted: z.array(mountedSchema) });

/** `lacksRclone` names the build that the server must send. */
const preparedSchema = z.object({
  lacksRclone: z
    .string()
    .regex(/^\w+-\w+$/)
    .nullable(),
  hasJobs: z.boolean(),
});

/** What one mount has that its bucket has not. */
const unsentSchema = z.object({
  url: z.string(),
  destination: z.string(),
  files: z.int(),
  bytes: z.number(),
  /** Besides those. They are uploaded when their writers close them. */
  openFiles: z.int(),
  example: z.string(),
  /** Why uploads fail, if they are known to. */
  reason: z.string().optional(),
});
export type UnsentWrites = z.infer<typeof unsentSchema>;

/** A sentence without its full stop. */
export function unsentInWords({ files, openFiles, destination, example, url }: UnsentWrites): string {
  return `${url} still lacks ${plural(files + openFiles, "file")} from ${destination}, such as ${example}`;
}

const whichLog = { file: z.string().optional(), rank: z.int().min(0).optional() };

/** Every call is safe to repeat. */
export const AGENT_CALLS = {
  // To any node.
  /** The head's first call to a worker brings the peers, which saves a round trip. */
  report: { request: z.object({ peers: peersSchema.optional() }), reply: nodeReportSchema },
  join: { request: membershipSchema, reply: nodeReportSchema },
  prepareBuckets: {
    request: z.object({ attachments: z.array(attachmentSchema), mirror: z.string().nullable() }),
    reply: preparedSchema,
  },
  probeBucket: {
    request: z.object({ access: bucketAccessSchema, mirror: z.string().nullable() }),
    reply: preparedSchema.extend({ isReadable: z.boolean() }),
  },
  attachBuckets: {
    request: z.object({
      attachments: z.array(attachmentSchema),
      /** Earlier mounts stay, unless they are in the way. */
      keepOthers: z.boolean(),
      /** How long uploads may make no progress before a job fails for it. */
      patienceSeconds: z.number().positive(),
    }),
    reply: mountsSchema,
  },
  renewBuckets: { request: z.object({ accesses: z.array(bucketAccessSchema) }), reply: mountsSchema },
  flushBuckets: {
    request: z.object({ limitSeconds: z.number().min(0).nullable() }),
    reply: z.object({ unsent: z.array(unsentSchema) }),
  },

  // To the head.
  lead: {
    request: topologySchema,
    reply: z.object({ idle: idleReportSchema, unreachable: z.array(failureSchema) }),
  },
  /** Keeps new jobs off all but the first `nodes` nodes, or refuses if a job needs the others. */
  narrow: { request: z.object({ nodes: z.int().min(1), isTrial: z.boolean() }), reply: nothing },
  idle: { request: nothing, reply: idleReportSchema },
  workersLost: { request: z.object({ indexes: z.array(z.int()), reason: z.string() }), reply: nothing },
  setPolicy: {
    request: z.object({ autostop: autostopSchema.nullable(), hooks: z.array(hookSchema) }),
    reply: nothing,
  },
  submit: { request: z.object({ header: jobHeaderSchema, scripts: jobScriptsSchema }), reply: jobSchema },
  jobs: { request: z.object({ skipFinished: z.boolean() }), reply: z.array(jobSchema) },
  jobLog: {
    request: z.object({
      job: z.union([z.int(), z.literal("latest")]),
      tail: z.int().min(0).optional(),
      ...whichLog,
    }),
    reply: jobLogSchema,
  },
  watchJob: {
    request: z.object({
      submissionId: z.string(),
      /** How much of the log the caller has. Null: it wants none. */
      offset: z.int().min(0).nullable(),
      seenStatus: z.enum(JOB_STATUSES).nullable(),
      waitMs: z.number().min(0),
    }),
    reply: jobNewsSchema,
  },
  giveNotice: { request: noticeSchema, reply: nothing },
  cancel: {
    request: z.object({
      requestId: z.string(),
      ids: z.array(z.int()),
      all: z.boolean(),
      /** The ids of the users whose jobs `all`, or the latest, may mean. Default: anyone's. */
      users: z.array(z.string()).optional(),
    }),
    reply: cancelResultSchema,
  },
  /** What the server that `api deploy` put on the node answers for, by kind. Null if there is none. */
  hostedServer: {
    request: z.object({}),
    reply: z.object({ holdings: z.record(z.string(), z.number()).nullable() }),
  },
  prepareShutdown: {
    request: z.object({
      requestId: z.string(),
      event: z.enum(["stop", "down"]),
      /** Cancel the jobs first, and wait for them to end. */
      graceful: z.object({ timeoutSeconds: z.number().nullable() }).nullable(),
    }),
    reply: z.object({ problems: z.array(z.string()) }),
  },
  /** The cluster is about to be stopped, so its next boot is part of a start. */
  expectStart: { request: nothing, reply: nothing },
  hookLog: {
    request: z.object({ event: hookEvent.optional() }),
    reply: z.object({ event: z.string(), text: z.string() }),
  },

  // From the head to a worker.
  startStep: {
    request: z.object({ id: stepIdSchema, spec: stepSpecSchema.nullable() }),
    reply: z.object({ pid: z.int() }),
  },
  awaitStep: { request: z.object({ id: stepIdSchema }), reply: stepEndSchema },
  killStep: { request: z.object({ id: stepIdSchema, graceMs: z.number() }), reply: nothing },
  /** For the steps of one job, once they have ended. */
  settleWrites: {
    request: z.object({ ids: z.array(stepIdSchema) }),
    reply: z.object({ failure: failureSchema.nullable(), open: z.array(unsentSchema) }),
  },
  releaseStep: { request: z.object({ id: stepIdSchema }), reply: nothing },
  stepLog: {
    request: z.object({ id: stepIdSchema, tail: z.int().optional() }),
    reply: z.object({ start: z.int(), size: z.int() }),
  },
  awaitNotice: { request: nothing, reply: noticeSchema },
  retire: { request: z.object({ down: z.boolean() }), reply: nothing },
};

export const AGENT_STREAMS = {
  sync: z.object({ destination: z.string() }),
  log: z.object({ job: z.int(), offset: z.int().min(0), follow: z.boolean(), ...whichLog }),
  stepOutput: z.object({ id: stepIdSchema, offset: z.int().min(0), follow: z.boolean() }),
  /** A sync of the one file. */
  rclone: nothing,
  /** With `isVouchedFor`, the server has checked who is calling, and the login needs no key. */
  ssh: z.object({ isVouchedFor: z.boolean().optional() }),
  port: z.object({ port: z.int().min(1).max(65_535) }),
  /** Like `port`, for a balancer. Either side's end closes it, and its result is a `Parting`. */
  replica: z.object({ port: z.int().min(1).max(65535) }),
};

/** The first byte of a `port` stream. It tells a connection from a refusal, as a service may never speak first. */
export const PORT_CONNECTED = "+";

export type CallName = keyof typeof AGENT_CALLS;
export type CallRequest<Name extends CallName> = z.infer<(typeof AGENT_CALLS)[Name]["request"]>;
export type CallReply<Name extends CallName> = z.infer<(typeof AGENT_CALLS)[Name]["reply"]>;
export type StreamName = keyof typeof AGENT_STREAMS;
export type StreamRequest<Name extends StreamName> = z.infer<(typeof AGENT_STREAMS)[Name]>;

/** `head`, `worker1`, … as in log prefixes and SSH aliases. */
export function nodeLabel(index: number): string {
  return index === 0 ? "head" : `worker${index}`;
}

/** How long a teardown that goes ahead either way waits for uploads. */
export const HASTY_FLUSH_SECONDS = 60;
/** How long autostop lets a start take. It is not over until the last worker has booted, long after the head may have. */
export const START_GRACE_MINUTES = 10;
