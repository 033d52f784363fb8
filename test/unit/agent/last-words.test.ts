import { expect, test } from "vitest";
import { fitWords } from "../../../src/agent/platforms/fit-words.ts";

test("a verdict fits a pod's status, though its reason quotes output full of colours", () => {
  const detail = "\x1b[31mE\x1b[0m".repeat(200);
  const failure = { class: "task", message: "It failed.", detail };
  const job = {
    ...{ job_id: 1, job_name: null, username: "u", user_hash: "h", resources: "", log_path: "" },
    ...{ submitted_at: 0, start_at: 0, end_at: 1, metadata: {}, links: {}, waiting_for: null },
    ...{ status: "FAILED", exit_codes: [1], failure, failure_reason: `It failed. (${detail})` },
  };
  const log = { start: 0, size: detail.length, data: btoa(detail) };
  const text = JSON.stringify({ leftAt: null, jobs: [{ submissionId: "a", isOver: true, job, log }] });
  const fitted = fitWords(text, 4000);
  expect(Buffer.byteLength(fitted)).toBeLessThanOrEqual(4000);
  expect(JSON.parse(fitted).jobs[0].job).toMatchObject({
    status: "FAILED",
    failure: { message: "It failed." },
  });
  expect(fitWords(text, text.length)).toBe(text);
});
