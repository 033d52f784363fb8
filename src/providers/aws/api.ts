// Every call to AWS goes through here, and fails only with an `AloftError`.
import type { EC2Client, Filter, Tag } from "@aws-sdk/client-ec2";
import type { IAMClient } from "@aws-sdk/client-iam";
import type { S3Client } from "@aws-sdk/client-s3";
import type { ServiceQuotasClient } from "@aws-sdk/client-service-quotas";
import type { SSMClient } from "@aws-sdk/client-ssm";
import { GetCallerIdentityCommand, type STSClient } from "@aws-sdk/client-sts";
import { systemClock } from "../../base/clock.ts";
import { failure, isFailure } from "../../protocol/failure.ts";
import { resendIfDropped } from "../vm/requests.ts";
import { homeRegion } from "./environment.ts";
import { awsCode, isRead, isThrottling, translate } from "./errors.ts";
import type { Service, Sessions } from "./session.ts";
import { pauseMs } from "./waiting.ts";

const READ_TIMEOUT_MS = 20_000;
const CHANGE_TIMEOUT_MS = 60_000;
const THROTTLED_TRIES = 5;
const IDENTITY_MS = 5 * 60_000;
/** These start a bill, or give up an address that may be another account's a moment later. */
const SENT_ONCE = ["ec2:RunInstances", "ec2:StartInstances", "ec2:AllocateAddress", "ec2:ReleaseAddress"];
const NEVER = new AbortController().signal;

export class Api {
  readonly region: string;
  readonly signal: AbortSignal;
  readonly ec2 = this.#sender("ec2") as EC2Client["send"];
  readonly iam = this.#sender("iam") as IAMClient["send"];
  readonly quotas = this.#sender("servicequotas") as ServiceQuotasClient["send"];
  readonly s3 = this.#sender("s3") as S3Client["send"];
  readonly ssm = this.#sender("ssm") as SSMClient["send"];
  readonly sts = this.#sender("sts") as STSClient["send"];
  readonly #sessions: Sessions;

  constructor(sessions: Sessions, region = homeRegion(), signal = NEVER) {
    this.#sessions = sessions;
    this.region = region;
    this.signal = signal;
  }

  in(region: string): Api {
    return new Api(this.#sessions, region, this.signal);
  }

  /** For this region and login. */
  remember<T>(key: string, forMs: number, find: () => Promise<T>): Promise<T> {
    return this.#sessions.current.remember(`${this.region} ${key}`, forMs, find);
  }

  identity(): Promise<{ account: string; arn: string }> {
    // Others wait for the same answer, so this caller's signal must not end it.
    const home = new Api(this.#sessions);
    return home.remember("identity", IDENTITY_MS, async () => {
      const { Account, Arn } = await home.sts(new GetCallerIdentityCommand());
      return { account: given(Account, "account"), arn: given(Arn, "identity") };
    });
  }

  #sender(service: Service): unknown {
    return (command: object) => this.#send(service, command);
  }

  async #send(service: Service, command: object): Promise<unknown> {
    const action = `${service}:${command.constructor.name.replace(/^_|Command\d*$/g, "")}`;
    const timeoutMs = isRead(action) ? READ_TIMEOUT_MS : CHANGE_TIMEOUT_MS;
    const { throttledUntil } = this.#sessions;
    let hasReloaded = false;
    for (let tries = 1; ; tries++) {
      const restMs = (throttledUntil.get(this.region) ?? 0) - performance.now();
      if (restMs > 0) await systemClock.sleep(restMs, this.signal);
      const session = this.#sessions.current;
      const client = session.client(service, this.region);
      const send = () => this.#within(timeoutMs, (abortSignal) => client.send(command, { abortSignal }));
      try {
        return await (SENT_ONCE.includes(action) ? send() : resendIfDropped(send));
      } catch (cause) {
        this.signal.throwIfAborted();
        const error = translate(cause, { action, region: this.region });
        const isAmbiguous = awsCode(error) === "AuthFailure";
        if (isThrottling(error) && tries < THROTTLED_TRIES) {
          throttledUntil.set(this.region, performance.now() + pauseMs(tries));
        } else if ((isFailure(error, "auth") || isAmbiguous) && !hasReloaded) {
          hasReloaded = true;
          this.#sessions.discard(session);
          // This throws if the login itself is at fault.
          if (isAmbiguous && service !== "sts") await this.identity();
        } else {
          throw error;
        }
      }
    }
  }

  /** The SDK's own signal does not cover loading credentials, where a helper program can hang. */
  #within<T>(timeoutMs: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    this.signal.throwIfAborted();
    const request = new AbortController();
    const abort = () => request.abort(new Error(`No answer came within ${timeoutMs / 1000} s.`));
    const timer = setTimeout(abort, timeoutMs);
    this.signal.addEventListener("abort", abort);
    return new Promise<T>((resolve, reject) => {
      request.signal.addEventListener("abort", () => reject(request.signal.reason));
      work(request.signal).then(resolve, reject);
    }).finally(() => {
      clearTimeout(timer);
      this.signal.removeEventListener("abort", abort);
    });
  }
}

/** A page may be empty and still be followed by others. */
export async function allPages<Page extends { NextToken?: string }>(
  ask: (NextToken: string | undefined) => Promise<Page>,
): Promise<Page[]> {
  const pages = [await ask(undefined)];
  for (let token = pages[0]?.NextToken; token; token = pages.at(-1)?.NextToken) pages.push(await ask(token));
  return pages;
}

/** The SDK types every field as optional. */
export function given<T>(value: T | undefined, what: string): T {
  if (value === undefined) throw failure("unrecognized", `AWS's answer does not give the ${what}.`);
  return value;
}

export function filters(wanted: Record<string, string | string[]>): Filter[] {
  return Object.entries(wanted).map(([Name, values]) => ({ Name, Values: [values].flat() }));
}

export function toTags(labels: Record<string, string>): { Key: string; Value: string }[] {
  return Object.entries(labels).map(([Key, Value]) => ({ Key, Value }));
}

export function fromTags(tags: Tag[] = []): Record<string, string | undefined> {
  return Object.fromEntries(tags.map(({ Key, Value }) => [Key, Value]));
}
