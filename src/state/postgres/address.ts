import { failure } from "../../protocol/failure.ts";

/** Where a database is. Its URL holds a password, and so is in no field that a log or a reply could show. */
export class DatabaseAddress {
  /** Such as `db.example.com:5432/aloft`. */
  readonly label: string;
  readonly #url: string;

  constructor(url: string) {
    const parts = URL.canParse(url) ? new URL(url) : undefined;
    // A bare / ? or # in a password ends the host's part early, and would put the rest in the label.
    if (!parts || !/^postgres(ql)?:$/.test(parts.protocol) || /@/.test(parts.pathname + parts.hash)) {
      throw malformed();
    }
    if (parts.search.includes("@") && !parts.username) throw malformed();
    this.label = `${parts.host || (parts.searchParams.get("host") ?? "localhost")}${parts.pathname}`;
    this.#url = url;
  }

  reveal(): string {
    return this.#url;
  }
}

function malformed() {
  return failure("invalid_request", "The database's URL is not one of PostgreSQL.", {
    code: "invalid_database_url",
    next: "Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, with any / ? # or @ in a value percent-encoded.",
  });
}
