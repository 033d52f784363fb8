import { useValue } from "../data/value.ts";
import { SECTIONS } from "../router.ts";
import { isHelpOpen } from "../shortcuts.ts";
import { Dialog } from "./dialog.tsx";

const KEYS: [keys: string[], does: string][] = [
  ...SECTIONS.map(({ key, title }): [string[], string] => [["g", key], title]),
  [["j"], "Next row"],
  [["k"], "Previous row"],
  [["/"], "Search or filter"],
  [["?"], "These keys"],
];

export function Help() {
  const close = () => isHelpOpen.set(false);
  if (!useValue(isHelpOpen)) return null;
  return (
    <Dialog title="Keys" onClose={close}>
      <dl class="keys">
        {KEYS.map(([keys, does]) => (
          <div key={does}>
            <dt>{does}</dt>
            <dd>
              {keys.map((key) => (
                <kbd key={key}>{key}</kbd>
              ))}
            </dd>
          </div>
        ))}
      </dl>
      <div class="choices">
        <button type="button" onClick={close}>
          Close
        </button>
      </div>
    </Dialog>
  );
}
