import { once } from "node:events";
import { connect, createServer } from "node:net";
import { onTestFinished } from "vitest";

/** Listens on a free loopback port until the test ends, and gives the port. */
export async function listening(server) {
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return server.address().port;
}

/** A stretch of network before a loopback port. What is open across it can be cut, or go dead without a word. */
export async function wire(port) {
  const open = new Set();
  let connections = 0;
  const server = createServer({ allowHalfOpen: true }, (near) => {
    const far = connect({ host: "127.0.0.1", port, allowHalfOpen: true });
    const ends = [near, far];
    connections++;
    open.add(ends);
    for (const end of ends) end.on("error", () => cut(ends));
    near.on("close", () => cut(ends));
    near.pipe(far).pipe(near);
  });
  function cut(ends) {
    open.delete(ends);
    for (const end of ends) end.destroy();
  }
  return {
    port: await listening(server),
    connections: () => connections,
    cut: () => open.forEach(cut),
    deaden() {
      for (const end of [...open].flat()) end.unpipe().resume();
    },
  };
}
