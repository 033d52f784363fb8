// Volumes and buckets as they are on record, for tests of whose they are. Neither has any storage behind it.

export function volumeRecord(name, user) {
  const spec = {
    name,
    type: "k8s-pvc",
    sizeGb: 1,
    useExisting: false,
    labels: {},
    config: { namespace: "default" },
  };
  const place = { cloud: "kubernetes", region: "nowhere", nameOnCloud: name };
  const volume = {
    ...spec,
    ...place,
    id: `id-of-${name}`,
    installation: "test",
    deletesData: false,
    notes: {},
  };
  return {
    volume,
    user,
    config: {},
    state: "created",
    problem: null,
    createdAt: 1,
    attachedAt: null,
    lastCommand: null,
  };
}

export function bucketRecord(name, user) {
  const state = { status: "READY", isCondemned: false, persistent: true, isOurs: false, problem: null };
  return {
    bucket: { store: "s3", name },
    user,
    config: {},
    endpoint: null,
    ...state,
    createdAt: 1,
    usedAt: 1,
    lastCommand: null,
  };
}
