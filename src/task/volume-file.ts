// From the text and flags of `volumes apply` to what is asked for.
import { VOLUME_TYPES, type VolumeApplyBody } from "../protocol/volumes.ts";
import { Field } from "./document/field.ts";
import { boolean, choice, pattern, section } from "./document/forms.ts";
import { parseYaml, reportDuplicates } from "./document/parse.ts";
import { read } from "./document/read.ts";
import { fromPlain, type MapNode, mapNode } from "./document/tree.ts";
import { Report } from "./problems.ts";
import { claimConfig } from "./schema/mounts.ts";
import { wholeGb } from "./schema/quantities.ts";
import { infra, labels } from "./schema/resources.ts";
import type { VolumeSpec } from "./types.ts";

export const volumeFile = section({
  name: pattern(
    "a name of up to 253 letters, digits, -, _ and . that starts and ends with a letter or digit",
    /^[a-zA-Z\d]([\w.-]{0,251}[a-zA-Z\d])?$/,
  ),
  type: choice(VOLUME_TYPES),
  infra,
  size: wholeGb,
  use_existing: boolean,
  labels,
  config: section({
    ...claimConfig,
    host_path: pattern("an absolute path other than /, without ..", /^(?!.*\/\.\.(\/|$))(?![/.]*$)\/.+$/),
    cleanup_on_deletion: boolean,
  }),
});

type Submission = Pick<VolumeApplyBody, "source" | "overrides">;

/** Throws one error, with the code `invalid_volume`, that lists every problem found. */
export function loadVolumeFile({ source, overrides = {} }: Submission): {
  spec: VolumeSpec;
  warnings: string[];
} {
  const report = new Report("invalid_volume");
  const document = parseDocument(source, report);
  for (const [key, value] of Object.entries(overrides)) {
    const origin = { flag: `--${key.replace("_", "-")}` };
    if (value !== undefined) document.entries.set(key, { keyOrigin: origin, node: fromPlain(value, origin) });
  }
  const at = Field.root(document, report);
  const fields = read(volumeFile, at) ?? {};
  const demand = (key: string, what: string) => {
    if (at.get(key).isSet) return;
    if (source) at.get(key).error(`This is required. Give ${what}.`);
    else report.error({ flag: `--${key}` }, "", `This is required without a file. Give ${what}.`);
  };
  demand("name", "the volume's name");
  demand("type", `one of ${VOLUME_TYPES.join(", ")}`);
  if (fields.type === "k8s-hostpath") checkHostPath(at);
  else if (fields.type) {
    if (!fields.use_existing) demand("size", "a size such as 100Gi, or set use_existing");
    const pathAt = at.get("config").get("host_path");
    if (pathAt.isSet) pathAt.error("This applies only with type: k8s-hostpath.");
  }

  if (fields.type === "k8s-hostpath" || fields.use_existing) {
    for (const unused of [at.get("size"), at.get("labels")].filter(({ isSet }) => isSet))
      unused.warn("This has no effect, since no claim is made.");
  }

  const { name, type } = fields;
  if (report.hasErrors || !name || !type) throw report.toError();
  const spec = {
    name,
    type,
    place: fields.infra ?? { cloud: null, region: null, zone: null },
    sizeGb: fields.size ?? null,
    useExisting: fields.use_existing ?? false,
    labels: fields.labels ?? {},
    config: fields.config ?? {},
  };
  return { spec, warnings: report.warnings };
}

function parseDocument(source: Submission["source"], report: Report): MapNode {
  if (!source) return mapNode({ flag: "volume" }, []);
  const parsed = parseYaml(source, report);
  if (parsed.outcome !== "parsed") throw report.toError();
  reportDuplicates(parsed, report, "error");
  const [first = mapNode({ file: source.file, line: 1, column: 1 }, []), second] = parsed.documents;
  if (second) report.error(second.origin, "", "A file holds one volume. Put this one in a file of its own.");
  if (first.kind === "map") return first;
  report.error(
    first.origin,
    "",
    "A volume is a map of fields, such as name and size, each as `field: value`.",
  );
  throw report.toError();
}

function checkHostPath(at: Field): void {
  const configAt = at.get("config");
  if (!configAt.get("host_path").isSet) {
    configAt.get("host_path").error("This is required, in a file. Give the folder's path on the nodes.");
  }
  const classAt = configAt.get("storage_class_name");
  if (classAt.isSet) classAt.error("This applies only with type: k8s-pvc.");
}
