// Buckets, as the server describes them to a node. Like the agent's other messages, these only gain optional fields.
import * as z from "zod";

/** The node asks its cloud's metadata service, or its pod's token. */
const identity = z.object({ kind: z.literal("identity"), clientId: z.string().optional() });

/** Where a store is, and how to log in to it. It holds secrets. */
const storeAccessSchema = z.discriminatedUnion("api", [
  z.object({
    api: z.literal("s3"),
    /** Null: AWS itself. */
    endpoint: z.string().nullable(),
    region: z.string().nullable(),
    /** The endpoint takes the bucket in the host's name, and not in the path. */
    isVirtualHosted: z.boolean().optional(),
    login: z.discriminatedUnion("kind", [
      identity,
      z.object({ kind: z.literal("anonymous") }),
      z.object({
        kind: z.literal("keys"),
        accessKeyId: z.string(),
        secretAccessKey: z.string(),
        sessionToken: z.string().optional(),
      }),
    ]),
  }),
  z.object({
    api: z.literal("gcs"),
    /** Of the JSON API, ending in `/storage/v1/`. Null: Google's. */
    endpoint: z.string().nullable(),
    login: z.discriminatedUnion("kind", [
      identity,
      z.object({ kind: z.literal("anonymous") }),
      z.object({ kind: z.literal("token"), accessToken: z.string() }),
    ]),
  }),
  z.object({
    api: z.literal("azure"),
    account: z.string(),
    /** The account's URL, which a container's name follows. */
    endpoint: z.string(),
    login: z.discriminatedUnion("kind", [
      identity,
      z.object({ kind: z.literal("anonymous") }),
      z.object({ kind: z.literal("signature"), query: z.string() }),
      z.object({ kind: z.literal("keys"), accountKey: z.string() }),
    ]),
  }),
  /** A bucket is a folder in `root`, on the server's own machine. */
  z.object({ api: z.literal("folder"), root: z.string() }),
]);
export type StoreAccess = z.infer<typeof storeAccessSchema>;

export const bucketAccessSchema = z.object({
  /** As the user would write it, such as `s3://data`. For messages, and the key by which access is renewed. */
  url: z.string(),
  bucket: z.string(),
  store: storeAccessSchema,
  /** When the login ends, in ms since 1970. Null if it does not. */
  expiresAt: z.number().nullable(),
  /** The login will end, though `expiresAt` is null: it is a session whose end Aloft was not told. */
  hasUnknownExpiry: z.boolean().optional(),
  /** The login is the user's own, and so opens more than this bucket. */
  isUnscoped: z.boolean().optional(),
  /** The node's own identity opens the bucket too, and its token may take the place of one that is running out. */
  isAlsoGranted: z.boolean().optional(),
});
export type BucketAccess = z.infer<typeof bucketAccessSchema>;

/** What a cluster may do with a bucket. */
export interface BucketUse {
  api: StoreAccess["api"];
  /** Azure's storage account. */
  account?: string;
  bucket: string;
  canWrite: boolean;
}
