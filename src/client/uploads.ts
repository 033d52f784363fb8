// A remote server reads no path that a task names, so the files go ahead of the request that uses them.
import type { Duplex } from "node:stream";
import type { ExecBody, Progress } from "../protocol/api.ts";

export interface UploadOptions {
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
}

export interface UploadLink {
  readonly isRemote: boolean;
  /** The client's own ALOFT_HOME, which is never sent. */
  readonly home: string;
  tunnel(call: { method: "GET"; path: string; signal?: AbortSignal }): Promise<Duplex>;
}

/** `launch` is for managed jobs too. A preview only checks that the files exist, and `plan` not even that. */
export type Purpose = "launch" | "exec" | "service" | "preview" | "service-preview" | "plan";

export type TaskBody = Pick<ExecBody, "task" | "git">;

/** Uploads what the body's task needs, and then calls `send` with the body that refers to it. */
export async function withUploads<Body extends TaskBody, Reply extends { warnings: string[] }>(
  link: UploadLink,
  purpose: Purpose,
  body: Body,
  send: (body: Body) => Promise<Reply>,
  options: UploadOptions = {},
): Promise<Reply> {
  if (!link.isRemote) return send(body);
  // It holds the parser of task files, so it is a bundle of its own.
  const { uploadFiles } = await import("./uploader.ts");
  const { task, warnings } = await uploadFiles(link, purpose, body, options);
  const reply = await send({ ...body, task, git: undefined });
  return { ...reply, warnings: [...warnings, ...reply.warnings] };
}
