// A real PostgreSQL on loopback. Aloft's user has a password and no privilege, and the locale is not C.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { DatabaseAddress } from "../../src/state/postgres/address.ts";
import { openFenced } from "../../src/state/postgres/fenced.ts";
import { takeLease } from "../../src/state/postgres/lease.ts";
import { Session } from "../../src/state/postgres/session.ts";
import { setUpDatabase } from "../../src/state/postgres/set-up.ts";
import { scratch } from "../support/scratch.ts";

export const PASSWORD = "pw-7f3a91c0e5d2";

const NOBODY = 65534;
const LEASE_MS = 600_000;

async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

export async function startPostgres() {
  const programs = process.env.ALOFT_POSTGRES;
  if (!programs) throw new Error("These tests are run by test/beds/run.sh.");
  // Not under TMPDIR, which only root may enter.
  const folder = mkdtempSync("/tmp/aloft-postgres-");
  chownSync(folder, NOBODY, NOBODY);
  const data = join(folder, "data");
  const port = await freePort();
  const asOwner = {
    uid: NOBODY,
    gid: NOBODY,
    cwd: folder,
    encoding: "utf8",
    env: { PATH: process.env.PATH },
  };
  const run = (program, ...args) => execFileSync(join(programs, program), args, asOwner);
  const sql = (text, database = "postgres") =>
    run("psql", "-XAt", "-h", folder, "-p", `${port}`, "-U", "postgres", "-d", database, "-c", text).trim();
  // Only the process is ever killed, so the disk need not be waited for.
  const options = `-p ${port} -k ${folder} -h 127.0.0.1 -c fsync=off`;
  const start = () => run("pg_ctl", "start", "-D", data, "-l", join(folder, "log"), "-o", options);
  /** As in a crash: it recovers from its log when started again. */
  const crash = () => run("pg_ctl", "stop", "-D", data, "-m", "immediate");

  const locale = ["--encoding=UTF8", "--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US"];
  run(
    "initdb",
    "-D",
    data,
    "-U",
    "postgres",
    "--auth-local=trust",
    "--auth-host=scram-sha-256",
    "-N",
    ...locale,
  );
  start();
  sql(`create user aloft password '${PASSWORD}'`);
  let count = 0;

  function newDatabase() {
    const name = `aloft${++count}`;
    sql(`create database ${name} owner aloft`);
    return `postgresql://aloft:${PASSWORD}@127.0.0.1:${port}/${name}`;
  }

  async function setUp() {
    const url = newDatabase();
    await setUpDatabase(scratch(), new DatabaseAddress(url));
    return url;
  }

  return {
    port,
    start,
    crash,
    newDatabase,
    /** A new database with Aloft's tables. */
    setUp,
    openEmpty: async () => (await holdLease(await setUp())).db,
    query: (url, text) => sql(text, new URL(url).pathname.slice(1)),
    remove() {
      try {
        crash();
      } finally {
        rmSync(folder, { recursive: true, force: true });
      }
    },
  };
}

/** Takes the lease, which must be free. `deposed` collects the reasons for which a server would have stepped down. */
export async function holdLease(url) {
  const address = new DatabaseAddress(url);
  const session = await Session.open(address);
  const epoch = await takeLease(session, { name: "test" }, LEASE_MS).finally(() => session.close());
  if (epoch === undefined) throw new Error("The lease is held.");
  const deposed = [];
  const onDeposed = (reason) => deposed.push(reason);
  const db = await openFenced(address, { epoch, leaseMs: LEASE_MS, onDeposed, onOutage() {} });
  onTestFinished(() => db.destroy());
  return { db, epoch, deposed };
}
