// Tries three learning rates side by side as managed jobs, and picks the best.
// Run it with `npx tsx sweep.mts`. An argument says where they run: `npx tsx sweep.mts aws`.
import { Aloft, AloftError } from "aloft";

const aloft = new Aloft();
const infra = process.argv[2] ?? "local";
const spec = {
  envs: { RATE: null },
  run: `awk -v rate="$RATE" 'BEGIN { print "loss", (rate - 0.01) ^ 2 }'`,
};

async function lossAt(rate: number): Promise<number> {
  const { job_id } = await aloft.jobs.launch(
    { spec },
    { name: "sweep", infra, envs: { RATE: String(rate) } },
  );
  const { status, failure_reason } = await aloft.jobs.wait(job_id);
  if (status !== "SUCCEEDED") throw new Error(`Job ${job_id} is ${status}: ${failure_reason}`);

  let log = "";
  for await (const text of aloft.jobs.logs(job_id)) log += text;
  return Number(/loss (\S+)/.exec(log)?.[1]);
}

try {
  const rates = [0.1, 0.01, 0.001];
  const losses = await Promise.all(rates.map(lossAt));
  console.log(`The best rate is ${rates[losses.indexOf(Math.min(...losses))]}.`);
} catch (error) {
  if (!(error instanceof AloftError)) throw error;
  console.error(error.message, error.failure.next ?? "");
  process.exitCode = 1;
}
