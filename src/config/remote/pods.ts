// The parts of a pod, and of labels, that a plain user may set. Whatever is not listed is for admins. Pure.
import { SERVER_LABEL } from "../../base/hosted-server.ts";
import { MAIN_CONTAINER } from "../main-container.ts";
import { isFields } from "../merge.ts";
import { admins, anyone, type Context, type Rule, SET_BY_SERVER, under } from "./objection.ts";

/** Controllers grant identities, networks and queues by keys with a domain, and ownership is told by the others. */
const MEANINGFUL_KEY = /^(aloft|skypilot|ray)[-_.]|\//i;
const HARMLESS_KEY = /^(prometheus\.io\/|app\.kubernetes\.io\/(?!managed-by$))/;
/** The rest is asked for in the task, where it is priced. */
const UNPRICED_RESOURCE = /^(ephemeral-storage|hugepages-\w+|rdma\/.+|vpc\.amazonaws\.com\/efa)$/;
const LABEL_SETTINGS = ["aws.labels", "gcp.labels", "azure.labels"];

// A null, or a value of another shape, would take the place of what the server's config has there.
const scalar: Rule = (value, context) => (typeof value === "object" ? admins(value, context) : []);

const entries =
  (ruleFor: (key: string, context: Context) => Rule): Rule =>
  (value, context) =>
    isFields(value)
      ? Object.entries(value).flatMap(([key, child]) => under(key, ruleFor(key, context)(child, context)))
      : admins(value, context);

function fields(rules: Record<string, Rule>): Rule {
  const known = new Map(Object.entries(rules));
  return entries((key) => known.get(key) ?? admins);
}

const items =
  (rule: Rule): Rule =>
  (value, context) =>
    Array.isArray(value)
      ? value.flatMap((item, index) => under(index, rule(item, context)))
      : admins(value, context);

const matching =
  (isAllowed: (value: unknown) => boolean): Rule =>
  (value, context) =>
    isAllowed(value) ? [] : admins(value, context);

const both =
  (first: Rule, second: Rule): Rule =>
  (value, context) => [...first(value, context), ...second(value, context)];

const setByServer: Rule = () => [SET_BY_SERVER];

function at(value: unknown, ...path: string[]): unknown {
  return path.reduce((found, key) => (isFields(found) ? found[key] : undefined), value);
}

const listAt = (value: unknown, ...path: string[]): unknown[] => [at(value, ...path) ?? []].flat();
const hasKey = (maps: unknown[], key: string) => maps.some((map) => isFields(map) && Object.hasOwn(map, key));
const serversPods = (context: Context) => context.serversValues("kubernetes.pod_config");

function serversTags(context: Context): unknown[] {
  const metadata = [
    ...context.serversValues("kubernetes.custom_metadata"),
    ...serversPods(context).map((pod) => at(pod, "metadata")),
  ];
  return [
    ...LABEL_SETTINGS.flatMap((key) => context.serversValues(key)),
    ...metadata.flatMap((one) => [at(one, "labels"), at(one, "annotations")]),
  ];
}

/** Labels, annotations and a cloud's tags. */
export const tags: Rule = entries((key, context) => {
  if (hasKey(serversTags(context), key)) return setByServer;
  // With it, `down` asks the node for leave, even for an admin.
  if (key === SERVER_LABEL) return admins;
  return MEANINGFUL_KEY.test(key) && !HARMLESS_KEY.test(key) ? admins : scalar;
});

export const metadata = fields({ labels: tags, annotations: tags });

const amounts = entries((key) => (UNPRICED_RESOURCE.test(key) ? scalar : admins));

const variable = fields({
  // NVIDIA's runtime hands out GPUs by these, other people's included.
  name: matching((name) => typeof name === "string" && !name.startsWith("NVIDIA_")),
  value: scalar,
  valueFrom: fields({ fieldRef: fields({ apiVersion: scalar, fieldPath: scalar }) }),
});

const nodeSelector = entries((key, context) => {
  const selectors = serversPods(context).map((pod) => at(pod, "spec", "nodeSelector"));
  return hasKey(selectors, key) ? setByServer : scalar;
});

export const podConfig: Rule = (pod, context) => {
  // Lists merge by name, so a name of the server's would reach its secret, its host path or its sidecar.
  const namesIn = (one: unknown) => listAt(one, "spec", "volumes").map((volume) => at(volume, "name"));
  const taken = serversPods(context).flatMap(namesIn);
  const declared = new Set(namesIn(pod));
  const isOwn = (name: unknown) =>
    typeof name === "string" && declared.has(name) && !taken.includes(name) && !/^aloft/.test(name);
  const isNamed = matching((item) => at(item, "name") !== undefined);
  const volume = fields({ name: matching(isOwn), emptyDir: fields({ medium: scalar, sizeLimit: scalar }) });
  const mount = fields({ name: matching(isOwn), mountPath: scalar, subPath: scalar, readOnly: scalar });
  const container = fields({
    name: matching((name) => name === MAIN_CONTAINER),
    image: scalar,
    imagePullPolicy: scalar,
    env: items(both(variable, isNamed)),
    volumeMounts: items(both(mount, isNamed)),
    resources: fields({ requests: amounts, limits: amounts }),
  });
  const spec = fields({
    containers: items(container),
    volumes: items(both(volume, isNamed)),
    nodeSelector,
    terminationGracePeriodSeconds: scalar,
  });
  return fields({ apiVersion: anyone, kind: anyone, metadata, spec })(pod, context);
};

/** An unnamed container would be merged into the first of the server's, which may be a privileged sidecar. */
export function withMainContainerNamed(pod: unknown): unknown {
  if (!isFields(pod) || !isFields(pod.spec) || !Array.isArray(pod.spec.containers)) return pod;
  const containers = pod.spec.containers.map((container) => ({ name: MAIN_CONTAINER, ...container }));
  return { ...pod, spec: { ...pod.spec, containers } };
}
