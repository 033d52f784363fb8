// A self-signed certificate, which Node.js can check but not make. The structures are those of RFC 5280.
import { generateKeyPairSync, randomBytes, sign, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { DAY_MS } from "../../base/times.ts";

const LIFE_DAYS = 3650;
const RENEWAL_DAYS = 365;

const TAGS = { integer: 0x02, bits: 0x03, octets: 0x04, id: 0x06, text: 0x0c, set: 0x31, sequence: 0x30 };
const ECDSA_WITH_SHA256 = "2a8648ce3d040302";
const COMMON_NAME = "550403";
const ALTERNATIVE_NAMES = "551d11";
const EXTENDED_USAGE = "551d25";
const SERVER_AUTHENTICATION = "2b06010505070301";

export function makeCertificate(hosts: string[], now = Date.now()): { certificate: string; key: string } {
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const algorithm = sequence(id(ECDSA_WITH_SHA256));
  const title = Buffer.from(`Aloft server ${randomBytes(4).toString("hex")}`);
  const name = sequence(der(TAGS.set, sequence(id(COMMON_NAME), der(TAGS.text, title))));
  const extensions = sequence(
    sequence(id(ALTERNATIVE_NAMES), der(TAGS.octets, sequence(...[...new Set(hosts)].map(hostName)))),
    sequence(id(EXTENDED_USAGE), der(TAGS.octets, sequence(id(SERVER_AUTHENTICATION)))),
  );
  const body = sequence(
    der(0xa0, der(TAGS.integer, Buffer.of(2))), // Version 3.
    der(TAGS.integer, Buffer.of(1), randomBytes(15)),
    algorithm,
    name,
    // A day early, for clocks that are behind.
    sequence(time(now - DAY_MS), time(now + LIFE_DAYS * DAY_MS)),
    name,
    publicKey.export({ type: "spki", format: "der" }),
    der(0xa3, extensions),
  );
  const signed = sequence(body, algorithm, der(TAGS.bits, Buffer.of(0), sign("sha256", body, privateKey)));
  const key = privateKey.export({ type: "pkcs8", format: "pem" }).toString();
  return { certificate: new X509Certificate(signed).toString(), key };
}

/** Whether a certificate can be kept, which spares everyone a new login. */
export function stillServes(pem: string, host: string, now = Date.now()): boolean {
  const certificate = new X509Certificate(pem);
  const match = isIP(host) ? certificate.checkIP(host) : certificate.checkHost(host);
  return match !== undefined && Date.parse(certificate.validTo) > now + RENEWAL_DAYS * DAY_MS;
}

function der(tag: number, ...parts: Buffer[]): Buffer {
  const content = Buffer.concat(parts);
  const size = content.length;
  const length = size < 0x80 ? [size] : size < 0x100 ? [0x81, size] : [0x82, size >> 8, size & 0xff];
  return Buffer.concat([Buffer.of(tag, ...length), content]);
}

const sequence = (...parts: Buffer[]) => der(TAGS.sequence, ...parts);
const id = (hex: string) => der(TAGS.id, Buffer.from(hex, "hex"));

/** Years have two digits until 2050. */
function time(ms: number): Buffer {
  const text = new Date(ms).toISOString().replace(/\.\d+|[-:T]/g, "");
  return text < "2050" ? der(0x17, Buffer.from(text.slice(2))) : der(0x18, Buffer.from(text));
}

function hostName(host: string): Buffer {
  if (isIP(host) === 0) return der(0x82, Buffer.from(host));
  return der(0x87, isIP(host) === 4 ? Buffer.from(host.split(".").map(Number)) : ipv6Bytes(host));
}

function ipv6Bytes(address: string): Buffer {
  const normal = new URL(`https://[${address}]`).hostname.slice(1, -1);
  const [head = [], tail = []] = normal.split("::").map((half) => half.split(":").filter(Boolean));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill("0"), ...tail];
  return Buffer.from(groups.map((group) => group.padStart(4, "0")).join(""), "hex");
}
