// What buckets need and few images have: FUSE's helper, and certificates. The container gets copies of the machine's.
import { existsSync } from "node:fs";
import { basename } from "node:path";
import { findProgram } from "../../base/programs.ts";
import { run } from "./docker.ts";
import { type ContainerRecord, INSIDE } from "./record.ts";

/** Debian's and Red Hat's. */
const BUNDLES = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const LENT = `${INSIDE.folder}/lent`;
const CERTIFICATES = "certificates";

const LIST_WANTS = `mkdir -p ${LENT}
command -v fusermount3 >/dev/null || echo fusermount3
[[ -s ${BUNDLES[0]} || -s ${BUNDLES[1]} ]] || echo ${CERTIFICATES}`;

/** With the machine's own loader and libc, as the image's may be older. A package installed later replaces it. */
const PLACE_HELPER = `printf '#!/bin/bash -p\\nexec %s --library-path ${LENT} ${LENT}/fusermount3 "$@"\\n' "$1" >/usr/bin/fusermount3
chmod 755 /usr/bin/fusermount3`;

const PLACE_CERTIFICATES = `mkdir -p /etc/ssl/certs && mv ${LENT}/${CERTIFICATES} ${BUNDLES[0]}`;

/** A task without buckets needs neither, and a mount says what it lacks, so nothing here fails a launch. */
export async function lendWhatBucketsNeed({ docker, name }: ContainerRecord): Promise<void> {
  const inside = (script: string, ...args: string[]) =>
    run([...docker, "exec", name, "/bin/bash", "--norc", "-c", script, "aloft", ...args]);
  const copy = async (file: string, as = basename(file)) =>
    (await run([...docker, "cp", "--follow-link", file, `${name}:${LENT}/${as}`])).isOk;
  const wants = (await inside(LIST_WANTS)).stdout.split("\n");

  const bundle = wants.includes(CERTIFICATES) && BUNDLES.find(existsSync);
  if (bundle && (await copy(bundle, CERTIFICATES))) await inside(PLACE_CERTIFICATES);

  const helper = wants.includes("fusermount3") && findProgram("fusermount3");
  if (!helper) return;
  const libraries = (await run(["ldd", helper])).stdout.match(/\/\S+/g) ?? [];
  const loader = libraries.map((file) => basename(file)).find((file) => file.startsWith("ld-"));
  if (!loader) return;
  for (const file of new Set([helper, ...libraries])) if (!(await copy(file))) return;
  await inside(PLACE_HELPER, `${LENT}/${loader}`);
}
