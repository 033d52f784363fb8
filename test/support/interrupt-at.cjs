// Loaded with --require, this presses Ctrl-C at the step that INTERRUPT_AT counts: a call to the server, a prompt,
// or a result that is printed. It adds the steps so far to the file that INTERRUPT_LOG names.
const { subscribe } = require("node:diagnostics_channel");
const { appendFileSync } = require("node:fs");

const { INTERRUPT_AT: wanted, INTERRUPT_LOG: log } = process.env;
// A server that the command starts is not to be interrupted.
delete process.env.NODE_OPTIONS;

let count = 0;
function step(what) {
  appendFileSync(log, `${JSON.stringify(what)}\n`);
  if (++count !== Number(wanted)) return false;
  return process.kill(process.pid, "SIGINT");
}

subscribe("http.client.request.start", ({ request }) => {
  // The answer is withheld, or it might be heard before the signal.
  if (step(`${request.method} ${request.path}`)) request.emit = () => true;
});
for (const stream of [process.stdout, process.stderr]) {
  const write = stream.write.bind(stream);
  stream.write = (data, done) => {
    const result = write(data, done);
    if (stream === process.stdout || String(data).includes("[Y/n]")) step(String(data));
    return result;
  };
}
