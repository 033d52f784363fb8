export interface Build {
  version: string;
  /** A fingerprint of the sources. */
  id: string;
  builtAt: number;
}

declare const ALOFT_BUILD: Build | undefined;

/** Filled in by the bundler. Unit tests run the sources unbundled. */
export const BUILD: Build =
  typeof ALOFT_BUILD === "undefined" ? { version: "0.0.0", id: "unbundled", builtAt: 0 } : ALOFT_BUILD;

/** Whether `candidate` should replace `running`. Two builds never each outrank the other. */
export function isNewer(candidate: Build, running: Build): boolean {
  if (candidate.id === running.id) return false;
  const byVersion = compareVersions(candidate.version, running.version);
  return byVersion === 0 ? candidate.builtAt > running.builtAt : byVersion > 0;
}

/** A pre-release, such as `1.0.0-rc.1`, comes before its release. */
function compareVersions(one: string, other: string): number {
  const compare = (a: string, b: string) => a.localeCompare(b, "en", { numeric: true });
  const [release = "", tag] = one.split(/-(.*)/);
  const [otherRelease = "", otherTag] = other.split(/-(.*)/);
  const byTag = tag && otherTag ? compare(tag, otherTag) : Number(!tag) - Number(!otherTag);
  return compare(release, otherRelease) || byTag;
}
