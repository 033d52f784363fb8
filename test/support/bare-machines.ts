// Sending Node.js to a machine takes a second of CPU. So the beds' machines come with it, unless a test says otherwise.
import { onTestFinished } from "vitest";

let areBare = false;

/** The machines that this test goes on to make have no Node.js, as with most real images. */
export function useBareMachines() {
  areBare = true;
  onTestFinished(() => {
    areBare = false;
  });
}

export const machinesAreBare = () => areBare;
