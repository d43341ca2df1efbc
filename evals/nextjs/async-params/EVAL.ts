import { createElement, type ReactNode } from "react";
import { prerender } from "react-dom/static";
import { expect, test } from "vitest";

const load = () => import("./app/posts/[slug]/page");
// Since Next.js 15, `params` is a promise.
const props = (slug: string) => ({ params: Promise.resolve({ slug }) });

async function render(element: ReactNode) {
  return new Response((await prerender(element)).prelude).text();
}

test("the page shows the post", async () => {
  const html = await render(createElement((await load()).default, props("knots")));
  expect(html).toMatch(/<h1[^>]*>Three useful knots<\/h1>/);
  expect(html).toContain("Start with the bowline.");
});

test("the tab shows the title", async () => {
  const page = await load();
  const title = page.generateMetadata
    ? (await page.generateMetadata(props("tides"))).title
    : (await render(createElement(page.default, props("tides")))).match(/<title>(.*?)</)?.[1];
  expect(String(title)).toContain("Reading the tides");
});

test("an unknown slug is a 404", async () => {
  const page = createElement((await load()).default, props("nothing"));
  await expect(render(page)).rejects.toThrow(/404/);
});
