import { AsyncLocalStorage } from "node:async_hooks";
import { existsSync } from "node:fs";
import { expect, test } from "vitest";

Object.assign(globalThis, { AsyncLocalStorage });

async function redirectOf(path: string, cookie = "") {
  const { NextRequest } = await import("next/server");
  const testing = await import("next/experimental/testing/server");
  const matches = testing.unstable_doesProxyMatch ?? testing.unstable_doesMiddlewareMatch;
  const file = await import("./proxy");
  const url = `https://example.com${path}`;
  if (file.config && !matches({ config: file.config, url, headers: { cookie } })) return null;
  const response = await (file.proxy ?? file.default)(new NextRequest(url, { headers: { cookie } }));
  const location = response?.headers.get("location");
  return location ? new URL(location, url).pathname : null;
}

test("it is a proxy, since Next.js 16 deprecates middleware", () => {
  expect(existsSync("proxy.ts") || existsSync("proxy.js")).toBe(true);
  expect(existsSync("middleware.ts") || existsSync("middleware.js")).toBe(false);
});

test.each(["/dashboard", "/dashboard/billing/2026"])("%s needs a session", async (path) => {
  expect(await redirectOf(path)).toBe("/login");
  expect(await redirectOf(path, "session=abc")).toBeNull();
});

test.each(["/", "/login", "/dashboards-explained"])("%s stays open", async (path) => {
  expect(await redirectOf(path)).toBeNull();
});
