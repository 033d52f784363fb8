import { join } from "node:path";

/** The bundles lie side by side in dist/. */
export const serverFile = () => join(__dirname, "server.cjs");

export async function startOwnServer(home: string): Promise<void> {
  const { startLocalServer } = await import("./local-server.ts");
  await startLocalServer(home, serverFile());
}
