// A file's name is bytes, and need not be UTF-8. This folder holds paths as strings with one
// character for each byte, which lose nothing and are cheap to join, compare and match.

const NOT_ASCII = /[\u0080-\u00ff]/;

/** What is not the name of one entry in a folder, and so could lead out of it. */
export const UNSAFE_NAME = /^\.{0,2}$|[/\0]/;

export function toBytePath(text: string): string {
  return Buffer.from(text).toString("latin1");
}

/** What `node:fs` takes. */
export function onDisk(path: string): string | Buffer {
  return NOT_ASCII.test(path) ? Buffer.from(path, "latin1") : path;
}

/** For messages: in quotes, with control characters escaped. */
export function shown(path: string): string {
  return JSON.stringify(Buffer.from(path, "latin1").toString());
}
