// What a replica's process and its parent tell each other.

export const AS_REPLICA = "--replica";
/** It replaces one that has ended, so nobody waits to hear that it cannot start. */
export const RESTARTED = "--restarted";
/** The exit code of one that has lost the lease. */
export const DEPOSED = 75;
