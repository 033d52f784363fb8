// The one lease on all the records. Only the database's clock says when it has lapsed.
//
// Each call is a single statement, so a replica that freezes in one holds no lock.
import type { Session } from "./session.ts";

export interface Holder {
  name: string;
  /** Tells its process from every other, on any machine. */
  process: string;
  /** Where the other replicas reach it, and the key that they prove themselves with. */
  host: string;
  port: number;
  secret: string;
}

export interface Lease {
  /** Grows by one each time that the lease is taken. */
  epoch: number;
  /** Null if it has lapsed. */
  holder: Holder | null;
}

/** Replicas of different versions share these, so they are apart from the migrations and never change. */
export const CREATE_LEASE = `
  create table lease (epoch bigint primary key, holder jsonb, expires_at timestamptz not null);
  insert into lease values (0, null, '-infinity');
  create table fence (epoch bigint primary key, last_write bigint not null);
  insert into fence values (0, 0)`;

const EXPIRY = "clock_timestamp() + $1 * interval '1 millisecond'";

export async function readLease(session: Session): Promise<Lease> {
  const { rows } = await session.query<Lease>(
    "select epoch, case when expires_at > clock_timestamp() then holder end as holder from lease",
  );
  if (!rows[0]) throw new Error("The table of the lease is empty.");
  return rows[0];
}

/** Gives the new epoch, or nothing if the lease is held. */
export async function takeLease(session: Session, holder: Holder, ms: number): Promise<number | undefined> {
  const { rows } = await session.query<{ epoch: number }>(
    `update lease set epoch = epoch + 1, holder = $2, expires_at = ${EXPIRY}
    where expires_at <= clock_timestamp() returning epoch`,
    [ms, JSON.stringify(holder)],
  );
  return rows[0]?.epoch;
}

/** False if it has lapsed, or is another's. */
export async function renewLease(session: Session, epoch: number, ms: number): Promise<boolean> {
  const renew = `update lease set expires_at = ${EXPIRY} where epoch = $2 and expires_at > clock_timestamp()`;
  return (await session.query(renew, [ms, epoch])).rowCount === 1;
}

/** Only for a process that is known to do nothing more under it. */
export async function releaseLease(session: Session, process: string): Promise<void> {
  await session.query("update lease set expires_at = '-infinity' where holder->>'process' = $1", [process]);
}
