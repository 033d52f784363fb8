// Ed25519 keys in OpenSSH's file format, which node:crypto cannot write itself.
import { createHash, createPrivateKey, createPublicKey, randomBytes } from "node:crypto";
import { readTextIfExists, writeAtomically } from "../../base/files.ts";
import { failure } from "../../protocol/failure.ts";

const TYPE = "ssh-ed25519";
const KEY_BYTES = 32;
const BLOCK_BYTES = 8;
const PKCS8_PREFIX = Buffer.from("302e020100300506032b657004220420", "hex");
/** The format's name, no cipher, no key derivation, no options for it, and one key. */
const HEADER = Buffer.concat([Buffer.from("openssh-key-v1\0"), fields("none", "none", ""), uint32(1)]);

export interface KeyPair {
  privateKey: string;
  /** As in `authorized_keys`. */
  publicKey: string;
}

/** The key pair in the file at `path`, which is made if it does not exist. */
export function ensureKeyPair(path: string): KeyPair {
  let privateKey = readTextIfExists(path);
  if (privateKey === undefined) {
    privateKey = keyPairFromSeed(randomBytes(KEY_BYTES)).privateKey;
    writeAtomically(path, privateKey);
  }
  const content = Buffer.from(privateKey.replace(/-----.*-----/g, ""), "base64");
  const publicBytes = fields(TYPE, Buffer.alloc(KEY_BYTES)).length;
  const publicPart = content.subarray(HEADER.length + 4).subarray(0, publicBytes);
  const isWhole = privateKey.includes("-----END") && content.subarray(0, HEADER.length).equals(HEADER);
  if (!isWhole || !publicPart.includes(TYPE)) {
    throw failure("system", `The SSH key in ${path} is damaged.`, {
      next: "Restore it from a backup. If you delete it, Aloft makes a new key, which the machines that exist do not know.",
    });
  }
  return { privateKey, publicKey: `${TYPE} ${publicPart.toString("base64")}` };
}

/** The same 32 bytes always give the same text. */
export function keyPairFromSeed(seed: Buffer): KeyPair {
  const key = createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, seed]), format: "der", type: "pkcs8" });
  // The encoding ends with the bare key.
  const point = createPublicKey(key).export({ type: "spki", format: "der" }).subarray(-KEY_BYTES);
  const check = createHash("sha256").update(point).digest().subarray(0, 4);
  const secret = Buffer.concat([check, check, fields(TYPE, point, Buffer.concat([seed, point]), "aloft")]);
  const paddingBytes = (BLOCK_BYTES - (secret.length % BLOCK_BYTES)) % BLOCK_BYTES;
  const padding = Buffer.from(Array.from({ length: paddingBytes }, (_, index) => index + 1));
  const content = Buffer.concat([HEADER, fields(fields(TYPE, point), Buffer.concat([secret, padding]))]);
  const lines = content.toString("base64").replace(/.{1,70}/g, "$&\n");
  return {
    privateKey: `-----BEGIN OPENSSH PRIVATE KEY-----\n${lines}-----END OPENSSH PRIVATE KEY-----\n`,
    publicKey: `${TYPE} ${fields(TYPE, point).toString("base64")}`,
  };
}

/** Each value after its length. */
function fields(...values: (string | Buffer)[]): Buffer {
  return Buffer.concat(values.flatMap((value) => [uint32(Buffer.byteLength(value)), Buffer.from(value)]));
}

function uint32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}
