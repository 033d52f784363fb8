// Safeguards whose loss the simulation must notice. Each is a patch, applied only to the simulation's bundle.
const LEAK = "no machine lacks a record|no cluster has two sets of machines";

export const SAFEGUARDS = {
  "recorded-intent": {
    file: "src/clusters/turn.ts",
    remove: "await store.commit(whole);",
    insert: `const isIntent = change.cluster?.fleet?.state === "creating";
      await store.commit({ ...whole, ...(isIntent && { cluster: { ...change.cluster, fleet: null } }) });`,
    breaks: LEAK,
  },
  "idempotency-key": {
    file: "src/clusters/machines.ts",
    remove: "provider.create(...args)",
    insert: "provider.create({ ...args[0], id: turn.world.clock.uuid() }, args[1])",
    breaks: "no cluster has two sets of machines",
  },
  "ever-up": {
    file: "src/clusters/turn.ts",
    remove: "if (next.status !== this.cluster.status)",
    insert: `next.everUp = next.status === "UP";
      if (next.status !== this.cluster.status)`,
    breaks: "no disk of an ever-up cluster is deleted unasked",
  },
  "cleanup-before-failover": {
    file: "src/clusters/failover.ts",
    remove: "if (mayExist)",
    insert: "if (false)",
    breaks: LEAK,
  },
  "wait-for-late-creates": {
    file: "src/clusters/machines.ts",
    remove: "if (!isInDoubt) return;",
    insert: "return;",
    breaks: LEAK,
  },
  "consistency-window": {
    file: "src/clusters/machines.ts",
    remove: "consistencyMs === 0 || turn.now() >= settlesAt",
    insert: "true",
    breaks: "no disk of an ever-up cluster is deleted unasked",
  },
  "account-check": {
    file: "src/clusters/machines.ts",
    remove: "if (current === account) return;",
    insert: "return;",
    breaks: `${LEAK}|no disk of an ever-up cluster is deleted unasked`,
  },
  "undo-failed-start": {
    file: "src/clusters/bring-up.ts",
    remove: 'const undo = status === "STOPPED"',
    insert: "const undo = false",
    breaks: "a failed start leaves a stopped cluster stopped",
  },
  "undo-failed-growth": {
    file: "src/clusters/resize.ts",
    remove: "if (!mayExist) await dropSurplus(turn);",
    insert: "await dropSurplus(turn);",
    breaks: LEAK,
  },
  "submission-id": {
    file: "src/clusters/run-task.ts",
    remove: "{ header, scripts }",
    insert:
      "{ header: mayHaveArrived ? { ...header, submissionId: turn.world.clock.uuid() } : header, scripts }",
    breaks: "a submission runs once",
  },
  "resume-teardown": {
    file: "src/clusters/clusters.ts",
    remove: "if (cluster.owed) this.#loop(cluster.name);",
    insert: ";",
    breaks: "everything settles",
  },
  "last-words": {
    workload: "jobs",
    file: "src/jobs/watch.ts",
    remove: "if (cluster && fleet && mayHaveLeft) {",
    insert: "if (false) {",
    breaks: "a task runs again only for cause",
  },
  "old-machines-first": {
    workload: "jobs",
    file: "src/jobs/place.ts",
    remove: "if (cleanup.isInTheWay) return pause();",
    insert: "",
    breaks: "no job has two live attempts",
    // Few seeds notice this one, and those before this take a minute.
    from: 635,
  },
  "doubt-failures": {
    workload: "jobs",
    file: "src/jobs/watch.ts",
    remove: "if (isInDoubt(run)) {",
    insert: "if (false) {",
    breaks: "a job's verdict is true",
  },
  "silence-is-no-loss": {
    workload: "jobs",
    file: "src/jobs/watch.ts",
    remove: "await bearSilence(turn, cluster, error.failure);\n    return;\n  }\n  if (!news) return;",
    insert: `await carryOut(turn, { again: "lost", cause: error.failure });
        return;
      }
      if (!news) return;`,
    breaks: "a task runs again only for cause",
  },
  "give-back": {
    workload: "jobs",
    file: "src/jobs/endings.ts",
    remove: "giveBack(turn, job, attempt, { keepUntil, holdsUp });",
    insert: "",
    breaks: "a job that is done has left no machine|no job has two live attempts",
  },
  "count-starting-replicas": {
    workload: "services",
    file: "src/serve/plan.ts",
    remove: "let count = present.length;",
    insert: 'let count = present.filter(({ condition }) => condition !== "starting").length;',
    breaks: "a service keeps within its bound",
  },
  "replicas-before-record": {
    workload: "services",
    file: "src/serve/service-loop.ts",
    remove: 'if (turn.record.replicas.some(({ stage }) => stage !== "gone")) return true;',
    insert: "",
    breaks: "nothing is left after down",
  },
  "min-ready": {
    workload: "services",
    file: "src/serve/standing.ts",
    remove: 'now >= steadyAt(service, replica) ? "steady" : "ready"',
    insert: '"steady"',
    breaks: "no ready replica is retired while it is needed|a bad version never takes a good one's place",
  },
  drain: {
    workload: "services",
    file: "src/serve/balancer-link.ts",
    remove: "backend.inFlight === 0",
    insert: "true",
    breaks: "a replica drains before it goes",
  },
  "halt-bad-version": {
    workload: "services",
    file: "src/serve/changes.ts",
    remove: "if (!isLost) blame(draft, version, replica, cause);",
    insert: "",
    breaks: "a bad version stops launching",
  },
  "follow-load": {
    workload: "services",
    file: "src/serve/service-loop.ts",
    remove: "rescale(draft, heard.report);",
    insert: "",
    breaks: "a service converges",
  },
};
