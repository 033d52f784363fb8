// Which server a client talks to, and with what: what it is told, or else the variables, or else what `api login` saved.
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { errorMessage } from "../base/errors.ts";
import { expandHome, readTextIfExists, writeAtomically } from "../base/files.ts";
import { homeLayout } from "../base/home.ts";
import { failure } from "../protocol/failure.ts";

/** As an endpoint, the server of this ALOFT_HOME. */
export const OWN_SERVER = "local";

export interface Login {
  /** An http or https URL, as `normalEndpoint` gives it. */
  endpoint: string;
  token?: string;
  /** Certificates in PEM, trusted in place of the usual authorities. */
  ca?: string;
}

export interface LoginChoice {
  endpoint?: string;
  token?: string;
  caFile?: string;
}

/** Undefined for this home's own server. A token or a CA goes only with the endpoint that it was saved or set for. */
export function findLogin(home: string, choice: LoginChoice = {}, env = process.env): Login | undefined {
  const named = choice.endpoint ?? (env.ALOFT_ENDPOINT || undefined);
  if (named === OWN_SERVER) return undefined;
  const saved = savedLogin(home);
  const endpoint = named === undefined ? saved?.endpoint : normalEndpoint(named);
  if (endpoint === undefined) {
    if (!(choice.token ?? env.ALOFT_TOKEN)) return undefined;
    throw failure("invalid_request", "There is a token, but no server to use it with.", {
      next: "Set ALOFT_ENDPOINT to the server's URL, or to `local` for this machine's own.",
    });
  }
  const known = saved?.endpoint === endpoint ? saved : undefined;
  const variables = areVariablesFor(endpoint, env) ? env : {};
  const token = choice.token ?? (variables.ALOFT_TOKEN || known?.token);
  const caFile = choice.caFile ?? variables.ALOFT_CA_FILE;
  return { endpoint, token: token && checkedToken(token), ca: caFile ? readCa(caFile) : known?.ca };
}

function areVariablesFor(endpoint: string, { ALOFT_ENDPOINT: named }: NodeJS.ProcessEnv): boolean {
  return !named || (named !== OWN_SERVER && normalEndpoint(named) === endpoint);
}

export function savedLogin(home: string): Login | undefined {
  const file = homeLayout(home).login;
  const text = readTextIfExists(file);
  if (text === undefined) return undefined;
  try {
    const { endpoint, token, ca } = JSON.parse(text);
    if (typeof token !== "string" || typeof (ca ?? "") !== "string") throw new TypeError();
    return { endpoint: normalEndpoint(endpoint), token, ca };
  } catch {
    // The parser's own words would quote the token.
    throw failure("system", `The saved login in ${file} is damaged.`, {
      code: "login_damaged",
      next: "Run `aloft api logout`, then `aloft api login`.",
    });
  }
}

export function saveLogin(home: string, { endpoint, token, ca }: Login & { token: string }): void {
  mkdirSync(home, { recursive: true, mode: 0o700 });
  const login = { endpoint: normalEndpoint(endpoint), token, ca };
  writeAtomically(homeLayout(home).login, `${JSON.stringify(login, null, 2)}\n`);
}

export function forgetLogin(home: string): void {
  rmSync(homeLayout(home).login, { force: true });
}

/** One spelling for each server: no default port, and no slash at the end of a base path. */
export function normalEndpoint(text: string): string {
  const url = /^https?:\/\//i.test(text) && URL.canParse(text) ? new URL(text) : undefined;
  const refuse = (message: string, next: string) =>
    failure("invalid_request", message, { code: "usage", next });
  if (url?.username || url?.password) {
    throw refuse(
      "A server's URL cannot hold a name or a password.",
      "Leave them out, and log in with a token.",
    );
  }
  if (!url || url.search || url.hash) {
    throw refuse(
      "The server's endpoint must be an http:// or https:// URL with no query.",
      "For example: https://aloft.example.com, or http://10.0.0.5:46590.",
    );
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

function checkedToken(token: string): string {
  if (/^[!-~]+$/.test(token.trim())) return token.trim();
  throw failure("invalid_request", "The token holds a space or a character that no token has.", {
    next: "Copy it again, whole. It begins with `aloft_`.",
  });
}

function readCa(file: string): string {
  const next = "Name a file of certificates in PEM, such as the one that signed the server's.";
  let text: string;
  try {
    text = readFileSync(expandHome(file), "utf8");
  } catch (error) {
    throw failure("invalid_request", `The CA file ${file} cannot be read.`, {
      detail: errorMessage(error),
      next,
    });
  }
  // The file may hold a private key as well, which is not to be saved with the login.
  const certificates = text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
  if (!certificates) throw failure("invalid_request", `The CA file ${file} holds no certificate.`, { next });
  return certificates.join("\n");
}
