import type { UploadOptions } from "../client/uploads.ts";
import type { Ui } from "./output/ui.ts";

/** Shows the progress of the files that `send` uploads, under the step `key`. */
export async function showingUploads<T>(
  { progress }: Ui,
  send: (options: UploadOptions) => Promise<T>,
  key = "Uploading files",
): Promise<T> {
  try {
    return await send({
      onProgress: ({ message, bytes, total_bytes: total }) => progress.bytes(key, message, bytes, total),
    });
  } finally {
    progress.end(key);
  }
}
