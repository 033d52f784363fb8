// Asks over the private socket, so that it works whatever the port and the certificate.
const { get } = require("node:http");
const { join } = require("node:path");

const { ALOFT_HOME: home, ALOFT_REPLICA: replica } = process.env;
const socketPath = join(home, replica ? join("replicas", replica) : "server", "api.sock");
get({ socketPath, path: "/api/health" }, ({ statusCode }) => process.exit(statusCode === 200 ? 0 : 1));
