// From a server that runs to a saved login that works.
import { type Login, savedLogin, saveLogin } from "../../client/login.ts";
import type { IssuedToken, UserInfo } from "../../protocol/accounts.ts";
import type { Cluster } from "../../protocol/api.ts";
import { failure, isFailure, summarize, toFailure } from "../../protocol/failure.ts";
import { connectTo } from "../connect.ts";
import { userName } from "../user-name.ts";
import type { NodeShell } from "./node-shell.ts";

export async function assertReachable(login: Login, cluster: Cluster): Promise<void> {
  let detail: string;
  try {
    await connectTo(login).connection.json({ method: "GET", path: "/api/health" });
    return;
  } catch (error) {
    detail = summarize(toFailure(error));
  }
  const port = new URL(login.endpoint).port || "443";
  const tunnel = `ALOFT_ENDPOINT=local aloft port-forward ${cluster.name} ${port}`;
  throw failure("unreachable", `The server runs, but this machine cannot reach it at ${login.endpoint}.`, {
    code: "server_unreachable",
    detail,
    next: [
      `If a firewall is in the way, open TCP port ${port} to your team, and deploy again.`,
      "If that address is private or behind a jump host, join its network, or deploy again with `--address NAME`.",
      `To go through Aloft's own connection, keep \`${tunnel}\` running, and deploy again with \`--address localhost\`.`,
    ].join("\n"),
  });
}

/** Keeps the saved token if this server takes it as an admin's. Gives the user's name. */
export async function logIn(home: string, server: Login, shell: NodeShell): Promise<string> {
  const kept = await keptLogin(home, server);
  const { token, user_name: user } = kept ?? (await issueToken(shell));
  saveLogin(home, { ...server, token });
  return user;
}

async function keptLogin(
  home: string,
  server: Login,
): Promise<{ token: string; user_name: string } | undefined> {
  const saved = savedLogin(home);
  // A token is shown only to the server that it was saved for.
  const isSameServer = saved?.endpoint === server.endpoint && saved.ca?.trim() === server.ca?.trim();
  if (!isSameServer || !saved.token) return undefined;
  try {
    const { user, role } = await connectTo(saved).info();
    return role === "admin" ? { token: saved.token, user_name: user.name } : undefined;
  } catch (error) {
    if (isFailure(error, "auth")) return undefined;
    throw error;
  }
}

async function issueToken(shell: NodeShell): Promise<IssuedToken> {
  const doing = "Issuing an admin's token";
  const name = ownName();
  const users = await shell.aloft<UserInfo[]>(doing, "users", "list");
  const known = users.find((user) => user.name === name);
  if (!known) await shell.aloft(doing, "users", "add", name, "--role", "admin");
  // If the name is a teammate's, the token is that of the server's owner.
  const whose = !known || known.role === "admin" ? ["--user", name] : [];
  return shell.aloft(doing, "tokens", "create", ...whose, "--label", "api deploy");
}

function ownName(): string {
  const name = userName();
  return /[a-z][a-z0-9_-]{0,31}/.exec(name.toLowerCase().replaceAll(".", "-"))?.[0] ?? "admin";
}
