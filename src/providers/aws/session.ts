// The SDK's clients under one login, and what has been learnt under it. A new login is a new session.
import { EC2Client } from "@aws-sdk/client-ec2";
import { IAMClient } from "@aws-sdk/client-iam";
import { S3Client } from "@aws-sdk/client-s3";
import { ServiceQuotasClient } from "@aws-sdk/client-service-quotas";
import { SSMClient } from "@aws-sdk/client-ssm";
import { STSClient } from "@aws-sdk/client-sts";
import { fromNodeProviderChain } from "@aws-sdk/credential-providers";
import { HttpsProxyAgent } from "https-proxy-agent";
import { errorMessage } from "../../base/errors.ts";
import { AloftError } from "../../protocol/failure.ts";
import { addressIn, proxyFor } from "../vm/requests.ts";
import { loginFiles, loginProblem, loginStamp } from "./environment.ts";
import { isRefusal } from "./errors.ts";

const CLIENTS = {
  ec2: EC2Client,
  iam: IAMClient,
  s3: S3Client,
  servicequotas: ServiceQuotasClient,
  ssm: SSMClient,
  sts: STSClient,
};

export type Service = keyof typeof CLIENTS;

export interface Client {
  send(command: object, options: { abortSignal: AbortSignal }): Promise<unknown>;
}

export class Session {
  readonly #clients = new Map<string, Client>();
  readonly #memory = new Map<string, { value: Promise<unknown>; until: number }>();

  readonly #chain = fromNodeProviderChain({
    ...loginFiles(),
    // The SDK otherwise reads each file once in a process's life.
    ignoreCache: true,
    clientConfig: { requestHandler: connectionTo("https://amazonaws.com") },
  });

  client(service: Service, region: string): Client {
    const key = `${service} ${region}`;
    const client =
      this.#clients.get(key) ??
      (new CLIENTS[service]({
        region,
        credentials: (properties) => this.#chain(properties).catch(blameLogin),
        requestHandler: connectionTo(endpointOf(service, region)),
        // The SDK would repeat a want of capacity, which comes as a server's error.
        maxAttempts: 1,
        ...(service === "s3" && { followRegionRedirects: true }),
      }) as Client);
    this.#clients.set(key, client);
    return client;
  }

  /** A failure is not kept. */
  remember<T>(key: string, forMs: number, find: () => Promise<T>): Promise<T> {
    const known = this.#memory.get(key);
    if (known && known.until > Date.now()) return known.value as Promise<T>;
    const value = find();
    this.#memory.set(key, { value, until: Date.now() + forMs });
    value.catch(() => this.#memory.delete(key));
    return value;
  }
}

export class Sessions {
  /** By region: until when every call holds back, since AWS throttles the account as a whole. */
  readonly throttledUntil = new Map<string, number>();
  #latest: { stamp: string; session: Session } | undefined;

  get current(): Session {
    const stamp = loginStamp();
    if (this.#latest?.stamp === stamp) return this.#latest.session;
    // The SDK would go on to the metadata service: there is none, or it gives another identity than was meant.
    const problem = loginProblem();
    if (problem) throw new AloftError(problem);
    this.#latest = { stamp, session: new Session() };
    return this.#latest.session;
  }

  /** The next call loads the credentials afresh. */
  discard(session = this.#latest?.session): void {
    if (this.#latest?.session === session) this.#latest = undefined;
  }
}

/** A role that may not be assumed would otherwise pass for a denial of the call that needed it. */
function blameLogin(error: unknown): never {
  if (!isRefusal(error)) throw error;
  throw Object.assign(new Error(errorMessage(error)), { name: "CredentialsProviderError" });
}

function endpointOf(service: Service, region: string): string {
  const host = service === "iam" ? "iam.amazonaws.com" : `${service}.${region}.amazonaws.com`;
  return process.env.AWS_ENDPOINT_URL || `https://${host}`;
}

/** The AWS CLI honours the proxy variables, and the SDK does not. */
function connectionTo(endpoint: string) {
  const proxy = proxyFor(addressIn("AWS_ENDPOINT_URL", endpoint));
  const httpsAgent = proxy && new HttpsProxyAgent(proxy, { keepAlive: true });
  return { connectionTimeout: 10_000, ...(httpsAgent && { httpsAgent }) };
}
