/** Where a task has no `disk_size`. */
export const DEFAULT_DISK_GB = 256;
