/** Both mean that no credentials are copied to the nodes, which is what Aloft does anyway. */
const DEFAULT_IDENTITIES = ["SERVICE_ACCOUNT", "NO_UPLOAD"];

/** Whether a value of `remote_identity` names something, in place of the identity that Aloft makes. */
export function namesIdentity(value: unknown): value is string {
  return typeof value === "string" && value !== "" && !DEFAULT_IDENTITIES.includes(value);
}
