import { connection } from "../data/changes.ts";
import type { Account } from "../data/session.ts";
import { signOut } from "../data/sign-in.ts";
import { useValue } from "../data/value.ts";
import { href, SECTIONS } from "../router.ts";
import { isHelpOpen } from "../shortcuts.ts";
import { switchTheme, theme } from "../theme.ts";
import { Status } from "./status.tsx";

const CONNECTIONS = {
  connecting: { value: "Connecting", tone: "quiet" },
  live: { value: "Live", tone: "good" },
  lost: { value: "Offline", tone: "warn" },
} as const;

export function Brand() {
  return (
    <span class="brand">
      <img src="dashboard.svg" alt="" width="22" height="22" />
      Aloft
    </span>
  );
}

export function Masthead({ section, account }: { section: string; account: Account }) {
  const themeLabel = `Switch to the ${useValue(theme) === "dark" ? "light" : "dark"} theme`;
  return (
    <header class="masthead">
      <Brand />
      <nav aria-label="Sections">
        {SECTIONS.map(({ name, title }) => (
          <a key={name} href={href(name)} aria-current={name === section ? "page" : undefined}>
            {title}
          </a>
        ))}
      </nav>
      <div class="account">
        <Status {...CONNECTIONS[useValue(connection)]} />
        <span class="who wide">
          {account.name} <span class="dim">{account.role}</span>
        </span>
        <button type="button" class="plain wide" onClick={() => isHelpOpen.set(true)}>
          Keys
        </button>
        <button type="button" class="plain" aria-label={themeLabel} title={themeLabel} onClick={switchTheme}>
          <svg viewBox="0 0 16 16" width="15" height="15" aria-hidden="true">
            <circle cx="8" cy="8" r="6.5" fill="none" stroke="currentColor" stroke-width="1.4" />
            <path d="M8 1.5a6.5 6.5 0 0 1 0 13z" fill="currentColor" />
          </svg>
        </button>
        <button type="button" class="plain" onClick={signOut}>
          Sign out
        </button>
      </div>
    </header>
  );
}
