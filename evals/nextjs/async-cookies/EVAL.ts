import { createElement, type ReactNode } from "react";
import { prerender } from "react-dom/static";
import { expect, test, vi } from "vitest";
import Layout from "./app/layout";

const jar = vi.hoisted(() => new Map<string, { name: string; value?: string }>());
// Since Next.js 15, `cookies()` returns a promise.
vi.mock("next/headers", () => ({ cookies: async () => jar }));

async function render(element: ReactNode) {
  return new Response((await prerender(element)).prelude).text();
}

test.each([
  ["dark", "dark"],
  ["purple", "light"],
  [undefined, "light"],
])("the cookie %s gives %s", async (value, theme) => {
  jar.clear();
  if (value) jar.set("theme", { name: "theme", value });
  const html = await render(createElement(Layout, null, "Hello"));
  expect(html).toMatch(new RegExp(`<html[^>]* data-theme="${theme}"`));
  expect(html).toContain("Hello");
});
