// Getting a token, and keeping it. It lives in the tab and goes with it: there is no cookie for another site to ride on.
import type { ServerInfo } from "../../protocol/api.ts";
import { isFailure, toFailure } from "../../protocol/failure.ts";
import { ask } from "./api.ts";
import { type Login, session } from "./session.ts";

const STORAGE_KEY = "aloft.login";
const OTHER_TABS_MS = 200;
/** A busy tab answers after the page has offered to sign in. */
const SLOW_TABS_MS = 10_000;
const DEAD_LINK = "That link has been used, or is more than a minute old.";

/** Lets a link that is opened in a new tab find the session. Only this origin's pages can listen. */
const tabs = new BroadcastChannel(`aloft ${location.pathname}`);

export function startSession(): void {
  session.watch((now) => {
    if (now.state === "in") sessionStorage.setItem(STORAGE_KEY, JSON.stringify(now.login));
  });
  tabs.addEventListener("message", ({ data }: MessageEvent<Login | "anyone?">) => {
    const now = session.current;
    if (data === "anyone?" && now.state === "in") tabs.postMessage(now.login);
  });
  addEventListener("hashchange", () => void followLink());
  if (!followLink()) void resume();
}

/** Tells whether the address held a code. */
function followLink(): boolean {
  const link = new URLSearchParams(location.hash.slice(1));
  const code = link.get("code");
  if (code === null) return false;
  const page = link.get("page") ?? "";
  location.replace(`#/${/^[a-z]+$/.test(page) ? page : ""}`);
  session.set({ state: "starting" });
  ask<{ token: string }>({ path: "/sessions", body: {}, token: code })
    .then(({ token }) => signIn({ token, isPasted: false }))
    .catch((error) => resume(isFailure(error, "auth") ? DEAD_LINK : toFailure(error).message));
  return true;
}

async function resume(reason?: string): Promise<void> {
  try {
    const stored = sessionStorage.getItem(STORAGE_KEY);
    const giveUp = () => session.set({ state: "out", reason });
    await signIn(stored ? JSON.parse(stored) : await askOtherTabs(giveUp));
  } catch (error) {
    const hasEnded = isFailure(error, "auth");
    if (hasEnded) sessionStorage.removeItem(STORAGE_KEY);
    const cause = hasEnded ? "Your session has ended." : toFailure(error).message;
    session.set({ state: "out", reason: reason ?? cause });
  }
}

/** Never settles if none answers, or if this tab has been signed in meanwhile. */
function askOtherTabs(onSilence: () => void): Promise<Login> {
  const silence = setTimeout(onSilence, OTHER_TABS_MS);
  return new Promise((resolve) => {
    const hear = ({ data }: MessageEvent<Login | "anyone?">) => {
      if (data === "anyone?") return;
      clearTimeout(silence);
      if (session.current.state !== "in") resolve(data);
    };
    tabs.addEventListener("message", hear, { signal: AbortSignal.timeout(SLOW_TABS_MS) });
    tabs.postMessage("anyone?");
  });
}

export async function signIn(login: Login): Promise<void> {
  const { user, role } = await ask<ServerInfo>({ path: "/info", token: login.token });
  session.set({ state: "in", login, account: { id: user.id, name: user.name, role } });
}

export async function signOut(): Promise<void> {
  const now = session.current;
  sessionStorage.removeItem(STORAGE_KEY);
  session.set({ state: "out" });
  if (now.state !== "in" || now.login.isPasted) return;
  await ask({ path: "/logout", body: {}, token: now.login.token }).catch((error) => {
    if (isFailure(error, "auth")) return;
    const reason = "This tab has forgotten its session, but the server could not be told to end it.";
    session.set({ state: "out", reason });
  });
}
