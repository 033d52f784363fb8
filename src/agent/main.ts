import { summarize, toFailure } from "../protocol/failure.ts";
import { CANNOT_START } from "./host/reach-agent.ts";

async function main([command, home = "", ...rest]: string[]): Promise<void> {
  if (command === "serve") {
    const { serveNode } = await import("./serve.ts");
    await serveNode(home);
  } else if (command === "ssh-session" || command === "vouched-session" || command === "rank-session") {
    const { serveRank, serveUser } = await import("./ssh/login-process.ts");
    await (command === "rank-session" ? serveRank(home) : serveUser(home, command === "vouched-session"));
    process.exit(0);
  } else if (command === "inhabit") {
    const { inhabit } = await import("./container/inside.ts");
    await inhabit(home, rest[0] ?? "");
  } else if (command === "wind-down") {
    const { endNodeProcesses } = await import("./host/nodes.ts");
    await endNodeProcesses(home);
  } else if (command === "rank-ssh") {
    const { runBuiltInClient } = await import("./ssh/ranks/built-in-client.ts");
    process.exit(await runBuiltInClient(home, rest));
  } else if (command === "install") {
    const { runInstaller } = await import("./tools/install.ts");
    process.exitCode = await runInstaller(home, rest);
  } else if (command === "azure-relay") {
    const { runBehindRelay } = await import("./buckets/azure-relay.ts");
    process.exit(await runBehindRelay(home, rest));
  } else if (command === "fuse-helper") {
    const { runFuseHelper } = await import("./buckets/fuse-helper.ts");
    process.exit(await runFuseHelper([home, ...rest]));
  } else if (command === "receive") {
    const { receiveFromInput } = await import("./real-paths.ts");
    await receiveFromInput(home, rest);
  } else if (command === "sftp-server") {
    const { serveSftp } = await import("./ssh/sftp/server.ts");
    await serveSftp(process.stdin, process.stdout);
  } else {
    const { runRemoteCommand } = await import("./host/remote.ts");
    await runRemoteCommand(process.argv.slice(2));
  }
}

main(process.argv.slice(2)).catch((error) => {
  // The last line is what the user is shown.
  console.error(new Date(), error, `\n${summarize(toFailure(error))}`);
  process.exit(CANNOT_START);
});
