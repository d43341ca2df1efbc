import { createElement, type ReactNode } from "react";
import { prerender } from "react-dom/static";
import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import Laps from "./app/laps/page";
import * as root from "./app/layout";

async function render(element: ReactNode) {
  return new Response((await prerender(element)).prelude).text();
}

// A client component can't export metadata, so it takes a server page or a layout.
test("a server file of the route has the metadata", async () => {
  const found = [];
  for (const path of ["./app/laps/page.tsx", "./app/laps/layout.tsx"].filter(existsSync)) {
    if (/^\s*["']use client["']/m.test(readFileSync(path, "utf8"))) continue;
    const file = await import(/* @vite-ignore */ path);
    found.push(file.metadata ?? (await file.generateMetadata?.({})));
  }
  const wanted = { title: "Lap counter", description: "Count your laps" };
  expect(found).toContainEqual(expect.objectContaining(wanted));
  expect(JSON.stringify(root)).not.toContain("Lap counter");
});

test("the counter is still there", async () => {
  expect(await render(createElement(Laps))).toMatch(/<button[^>]*>Laps: (<!-- -->)?0/);
});
