// How any log is read: `PATH` gives its extent, and `PATH/log?offset=N` its bytes from there on.

export interface LogExtent {
  /** The byte at which `tail` begins. */
  start: number;
  size: number;
  /** Whether the log has stopped growing. */
  complete: boolean;
}

/** The end of a stream proves nothing, as any hop may have closed it. Only the log's size does. */
export function isReadToEnd({ size, complete }: LogExtent, offset: number): boolean {
  return complete && offset >= size;
}
