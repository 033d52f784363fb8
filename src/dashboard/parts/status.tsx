import { sentenceCase } from "../format.ts";

export type Tone = "good" | "info" | "warn" | "bad" | "quiet";

const TONES: [Tone, RegExp][] = [
  ["bad", /FAILED|^UNHEALTHY$/],
  ["good", /^(UP|READY|SUCCEEDED|IN_USE|ENABLED)$/],
  ["info", /^(RUNNING|SETTING_UP|STARTING|LAUNCHING|PROVISIONING)$|INIT$/],
  [
    "warn",
    /^(RECOVERING|PREEMPTED|LOST|MOVED|NOT_READY|NO_REPLICA|CANCELLING|TERMINATING|AUTOSTOPPING|SHUTTING_DOWN|DELETING)$/,
  ],
];

export function toneOf(status: string): Tone {
  return TONES.find(([, pattern]) => pattern.test(status.toUpperCase()))?.[0] ?? "quiet";
}

/** The word says it all, and the colour only helps. */
export function Status({ value, tone = toneOf(value) }: { value: string; tone?: Tone }) {
  return (
    <span class={`status ${tone}`}>
      <span class="dot" />
      {sentenceCase(value)}
    </span>
  );
}
