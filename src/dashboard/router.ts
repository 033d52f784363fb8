// Where the user is. It is kept after the `#`, so that the page works under any path.
import { useValue, Value } from "./data/value.ts";

export interface Place {
  parts: string[];
  params: URLSearchParams;
}

export const SECTIONS = [
  { name: "clusters", title: "Clusters", key: "c" },
  { name: "jobs", title: "Jobs", key: "j" },
  { name: "services", title: "Services", key: "s" },
  { name: "infra", title: "Infrastructure", key: "i" },
  { name: "spend", title: "Spend", key: "m" },
  { name: "gpus", title: "GPU prices", key: "p" },
] as const;

const place = new Value(read());
addEventListener("hashchange", () => place.set(read()));

export const usePlace = () => useValue(place);

export const href = (...parts: (string | number)[]) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** Keeps a page's filters in the address, so that it can be reloaded and shared. An empty value is dropped. */
export function setParams(changes: Record<string, string | number | undefined>): void {
  const params = new URLSearchParams(place.current.params);
  for (const [name, value] of Object.entries(changes)) {
    if (value) params.set(name, String(value));
    else params.delete(name);
  }
  history.replaceState(null, "", href(...place.current.parts) + (params.size > 0 ? `?${params}` : ""));
  place.set(read());
}

function read(): Place {
  const [, path = "", query = ""] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { parts: path.split("/").filter(Boolean).map(decoded), params: new URLSearchParams(query) };
}

function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
