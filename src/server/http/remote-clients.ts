import type { HttpBindings } from "@hono/node-server";
import { bareHost } from "../../base/hosts.ts";
import { API_VERSION, API_VERSION_HEADER } from "../../protocol/api.ts";
import { failure } from "../../protocol/failure.ts";
import type { Visit } from "../visit.ts";

/** A client over TCP may be of another release, and behind a proxy. One that states no version is taken to know. */
export function greetRemoteClient({ incoming, outgoing }: HttpBindings, visit: Visit): void {
  visit.reachedAs = hostIn(visit.settings.public_url ?? `http://${incoming.headers.host ?? ""}`);
  outgoing.setHeader(API_VERSION_HEADER, API_VERSION);
  // nginx would otherwise hold a log's lines back until they filled a buffer.
  outgoing.setHeader("x-accel-buffering", "no");
  const stated = incoming.headers[API_VERSION_HEADER];
  if (stated === undefined || stated === String(API_VERSION)) return;
  throw failure(
    "unsupported",
    `This server has version ${API_VERSION} of Aloft's API, and the client another.`,
    {
      code: "api_version",
      next: "Upgrade whichever is older.",
    },
  );
}

function hostIn(url: string): string | undefined {
  return URL.canParse(url) ? bareHost(new URL(url)) : undefined;
}
