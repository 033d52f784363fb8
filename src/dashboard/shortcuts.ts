import { Value } from "./data/value.ts";
import { href, SECTIONS } from "./router.ts";

const SECOND_KEY_MS = 1500;

export const isHelpOpen = new Value(false);

export function listenForShortcuts(): void {
  let goUntil = 0;
  addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.matches("input, select, textarea");
    const isChord = event.ctrlKey || event.metaKey || event.altKey;
    if (isTyping || isChord || document.querySelector("dialog[open]")) return;

    const section = event.timeStamp < goUntil && SECTIONS.find(({ key }) => key === event.key);
    goUntil = event.key === "g" ? event.timeStamp + SECOND_KEY_MS : 0;
    if (section) location.hash = href(section.name);
    else if (event.key === "j") moveBy(1);
    else if (event.key === "k") moveBy(-1);
    else if (event.key === "/") document.querySelector<HTMLElement>("input[type=search]")?.focus();
    else if (event.key === "?") isHelpOpen.set(true);
    else return;
    event.preventDefault();
  });
}

function moveBy(step: number): void {
  const links = [...document.querySelectorAll<HTMLElement>("tbody th :is(a, button)")];
  const at = links.findIndex((link) => link.closest("tr")?.contains(document.activeElement));
  links[at < 0 ? 0 : at + step]?.focus();
}
