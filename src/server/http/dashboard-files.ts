// The dashboard's own files. They hold no data, so they need no token.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Hono } from "hono";
import { BUILD } from "../../base/build.ts";

/** By the name in the address: the file in dist/, and its type. */
const FILES: Record<string, [file: string, type: string]> = {
  "": ["dashboard.html", "text/html; charset=utf-8"],
  "dashboard.js": ["dashboard.js", "text/javascript; charset=utf-8"],
  "dashboard.css": ["dashboard.css", "text/css; charset=utf-8"],
  "dashboard.svg": ["dashboard.svg", "image/svg+xml"],
};

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // With these the browser refuses to turn any text into markup, whatever the page's own code does.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
];

const HEADERS = {
  "content-security-policy": POLICY.join("; "),
  "x-frame-options": "DENY",
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "cache-control": "no-cache",
  etag: `"${BUILD.id}"`,
};

export function dashboardFiles() {
  const files = new Hono();
  // Relative, so that a proxy's path is kept.
  for (const path of ["/", "/dashboard"]) files.get(path, (c) => c.redirect("dashboard/"));
  for (const [name, [file, type]] of Object.entries(FILES)) {
    files.get(`/dashboard/${name}`, async (c) => {
      if (c.req.header("if-none-match") === HEADERS.etag) return c.body(null, 304, HEADERS);
      const content = await readFile(join(__dirname, file), "utf8");
      return c.body(content, 200, { ...HEADERS, "content-type": type });
    });
  }
  return files;
}
