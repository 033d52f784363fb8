// A file of its own, which a server on SQLite never reads.
export { Client, DatabaseError, types } from "pg";
