import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const KUBERNETES_BED = join(ROOT, "test/beds/kubernetes.sh");

/** What install.sh makes, kept between runs. */
export const PEER = resolve(process.env.ALOFT_PEER_DIR ?? "/var/tmp/aloft-peer");
export const PEER_IMAGE = "localhost/aloft/peer:bench";

/** Every command of the latest run of that kind, with its output. */
export const transcriptOf = (kind) => join(PEER, `${kind}.log`);
