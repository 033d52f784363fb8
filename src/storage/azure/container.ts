// The way in to one container: by the account's key where the user has it, else by their own login.

import type { TokenCredential } from "@azure/identity";
import {
  AnonymousCredential,
  BlobServiceClient,
  type ContainerClient,
  ContainerSASPermissions,
  generateBlobSASQueryParameters,
  RestError,
  SASProtocol,
  StorageSharedKeyCredential,
} from "@azure/storage-blob";
import { DAY_MS } from "../../base/times.ts";
import type { AloftError } from "../../protocol/failure.ts";
import type { Bucket } from "../bucket.ts";
import { httpUrl } from "../connections.ts";
import type { DriverContext, Grant } from "../driver.ts";
import { refused, unanswered } from "../errors.ts";
import { Requests } from "../requests.ts";
import { accountInEnvironment, LOG_IN, noAzureLogin, publicEndpoint } from "./accounts.ts";

/** Long, since the server may be off, and within the seven days that Azure allows a delegation. */
const SIGNATURE_MS = 6 * DAY_MS;
const CLOCK_SLACK_MS = 15 * 60_000;

type Credential = AnonymousCredential | StorageSharedKeyCredential | TokenCredential;

export class Container {
  readonly requests: Requests;
  readonly client: ContainerClient;
  readonly place: { api: "azure"; account: string; endpoint: string };
  readonly region: string | null;
  readonly #service: BlobServiceClient;
  readonly #credential: Credential;
  readonly #context: DriverContext;

  /** Undefined if the storage account does not exist. */
  static async open(context: DriverContext): Promise<Container | undefined> {
    const { bucket, logins, isAnonymous, signal } = context;
    const name = bucket.account ?? "";
    const given = accountInEnvironment();
    const own = given?.name === name ? given : undefined;
    if (isAnonymous)
      return new Container(context, own?.endpoint ?? publicEndpoint(name), new AnonymousCredential());
    if (own) return new Container(context, own.endpoint, new StorageSharedKeyCredential(name, own.key));
    if (!logins.azure.subscription()) throw noAzureLogin();

    const login = await logins.azure.load(signal);
    const account = await requestsFor(context).run(() => login.findAccount(name));
    if (account === "missing") return undefined;
    // The login keeps its own token until that ends, so the SDK is to ask again soon.
    const user = {
      getToken: async () => ({ token: await login.token(), expiresOnTimestamp: Date.now() + 60_000 }),
    };
    if (account === "elsewhere") return new Container(context, publicEndpoint(name), user);
    const credential = account.key ? new StorageSharedKeyCredential(name, account.key) : user;
    return new Container(context, account.endpoint, credential, account.region);
  }

  private constructor(context: DriverContext, address: string, credential: Credential, region?: string) {
    const endpoint = httpUrl(address, "The storage account's endpoint").href.replace(/\/$/, "");
    this.#context = context;
    this.#credential = credential;
    // The SDK honours the proxy variables itself.
    this.#service = new BlobServiceClient(endpoint, credential, { retryOptions: { maxTries: 1 } });
    this.client = this.#service.getContainerClient(context.bucket.name);
    this.requests = requestsFor(context);
    this.place = { api: "azure", account: context.bucket.account ?? "", endpoint };
    this.region = region ?? null;
  }

  get hasKey(): boolean {
    return this.#credential instanceof StorageSharedKeyCredential;
  }

  async grant(canWrite: boolean): Promise<Grant> {
    const { bucket, clock, isAnonymous } = this.#context;
    if (isAnonymous) return { store: { ...this.place, login: { kind: "anonymous" } }, expiresAt: null };
    // A signature's times are in whole seconds.
    const now = Math.floor(clock.now() / 1000) * 1000;
    const terms = {
      containerName: bucket.name,
      permissions: ContainerSASPermissions.parse(canWrite ? "racwdl" : "rl"),
      startsOn: new Date(now - CLOCK_SLACK_MS),
      expiresOn: new Date(now + SIGNATURE_MS),
      ...(this.place.endpoint.startsWith("https:") && { protocol: SASProtocol.Https }),
    };
    const delegation = () =>
      this.requests.run((abortSignal) =>
        this.#service.getUserDelegationKey(terms.startsOn, terms.expiresOn, { abortSignal }),
      );
    const signature =
      this.#credential instanceof StorageSharedKeyCredential
        ? generateBlobSASQueryParameters(terms, this.#credential)
        : generateBlobSASQueryParameters(terms, await delegation(), this.place.account);
    const login = { kind: "signature", query: signature.toString() } as const;
    return { store: { ...this.place, login }, expiresAt: terms.expiresOn.getTime() };
  }
}

function requestsFor(context: DriverContext): Requests {
  return new Requests(context, (error) => explain(context.bucket, error));
}

function explain(bucket: Bucket, error: unknown): AloftError {
  if (!(error instanceof RestError) || !error.statusCode) return unanswered(bucket, error);
  const code = error.code ?? error.response?.headers.get("x-ms-error-code") ?? "";
  const status = code === "PublicAccessNotPermitted" ? 403 : error.statusCode;
  // A connection that breaks in the middle of an answer is reported with that answer's status.
  if (status < 300) return unanswered(bucket, error);
  return refused(bucket, { status, code, words: error.message.split("\n")[0] ?? "" }, LOG_IN);
}
