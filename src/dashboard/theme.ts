import { Value } from "./data/value.ts";

const STORAGE_KEY = "aloft.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

function wanted(): "light" | "dark" {
  const chosen = localStorage.getItem(STORAGE_KEY);
  if (chosen === "light" || chosen === "dark") return chosen;
  return system.matches ? "dark" : "light";
}

export const theme = new Value(wanted());

function apply(): void {
  theme.set(wanted());
  document.documentElement.style.colorScheme = theme.current;
}
apply();
system.addEventListener("change", apply);

/** Switching to the system's own theme goes back to following it. */
export function switchTheme(): void {
  const other = theme.current === "dark" ? "light" : "dark";
  if ((other === "dark") === system.matches) localStorage.removeItem(STORAGE_KEY);
  else localStorage.setItem(STORAGE_KEY, other);
  apply();
}
