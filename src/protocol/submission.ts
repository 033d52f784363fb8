// How a task and its settings travel from a client to the server: as the user's own text, with the flags
// beside it. The task format is thereby the only schema, and errors can name the file and the line.

export interface SourceText {
  /** The name to show in messages. */
  file: string;
  text: string;
}

/** The flags that override a task, each as typed. `none` clears where the flag allows it. */
export interface TaskOverrides {
  name?: string;
  workdir?: string;
  git_url?: string;
  git_ref?: string;
  num_nodes?: number;
  infra?: string;
  cloud?: string;
  region?: string;
  zone?: string;
  gpus?: string;
  instance_type?: string;
  cpus?: string;
  memory?: string;
  disk_size?: number;
  disk_tier?: string;
  network_tier?: string;
  local_disk?: string;
  use_spot?: boolean;
  image_id?: string;
  ports?: string[];
  priority?: string;
  idle_minutes_to_autostop?: number;
  down?: boolean;
  wait_for?: WaitFor;
  job_recovery?: Partial<Record<(typeof RECOVERY_FLAGS)[number], string>>;
  /** `--env-file`, then `--env`. */
  envs?: Record<string, string>;
  /** `--secret-file`, then `--secret`. */
  secrets?: Record<string, string>;
}

/** The fields of `job_recovery` that a flag can set. */
export const RECOVERY_FLAGS = [
  "strategy",
  "max_wait",
  "max_duration",
  "max_cost",
  "keep_on_failure",
  "deadline",
  "duration",
  "checkpoint_interval",
  "changeover",
] as const;

export const WAIT_FOR = ["jobs_and_ssh", "jobs", "none"] as const;
export type WaitFor = (typeof WAIT_FOR)[number];

export interface TaskSubmission {
  /** A task file. With neither this nor `command`, the task is empty. */
  source?: SourceText;
  /** An inline bash command. */
  command?: string;
  overrides?: TaskOverrides;
  /** What relative paths resolve against. */
  cwd: string;
  /** What `~` stands for. On the private socket it may be left out, and is then the server's. */
  home?: string;
  /** A remote caller's files. A path in the task with no entry here is refused. Previews need none. */
  uploads?: UploadedSource[];
  /** For a remote caller, the text of the files that `service.tls` names. */
  tls?: { key: string; cert: string };
}

export const SOURCE_USES = ["workdir", "git", "mount", "bucket"] as const;
export const GIT_VARIABLES = ["GIT_URL", "GIT_BRANCH", "GIT_TAG", "GIT_COMMIT_HASH"] as const;

/** The client makes it up. The first half stands for the source, so that its last upload can be found. */
export const UPLOAD_ID = /^[0-9a-f]{24}-[0-9a-f]{24}$/;

export interface UploadedSource {
  id: string;
  use: (typeof SOURCE_USES)[number];
  /** The absolute path on the caller's machine. For `git`, the URL, a space and the ref, if there is one. */
  source: string;
  /** The commit that a workdir has checked out. */
  commit?: string;
  /** What a git workdir tells its task. */
  envs?: Partial<Record<(typeof GIT_VARIABLES)[number], string>>;
}

/** The layers of settings that only the client can see, lowest priority first. */
export interface ConfigSubmission {
  /** The file named by SKYPILOT_GLOBAL_CONFIG, which stands in for ~/.sky/config.yaml. */
  user?: SourceText;
  /** `.sky.yaml` in the current folder, or the file named by SKYPILOT_PROJECT_CONFIG. `file` is absolute. */
  project?: SourceText;
  /** For a remote server, which cannot see them: ALOFT_HOME/config.yaml, and whether `project` is trusted there. */
  own?: SourceText;
  trusts_project?: boolean;
  /** `--config FILE`. */
  file?: SourceText;
  /** Each `--config a.b=value`. */
  assignments?: string[];
  /** ALOFT_CATALOG_DIR, as an absolute path. It stands in for `catalog.dir` in every file. */
  catalog_dir?: string;
}

/** Of an autostop that gives none. */
export const DEFAULT_IDLE_MINUTES = 5;
