import { createElement, type ReactNode } from "react";
import { prerender } from "react-dom/static";
import { expect, test, vi } from "vitest";
import Home from "./app/page";

const events = vi.hoisted(() => [] as string[]);
vi.mock("./lib/api", () => {
  async function slow<T>(name: string, milliseconds: number, value: T) {
    events.push(`${name} starts`);
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
    events.push(`${name} ends`);
    return value;
  }
  return {
    getUser: () => slow("user", 100, { id: 9, name: "Grace" }),
    getOpenOrders: (id: number) => slow("orders", 100, Array(id === 9 ? 41 : 0).fill("x")),
    getNotice: () => slow("notice", 3000, "Open late"),
  };
});

async function render(element: ReactNode) {
  return new Response((await prerender(element)).prelude).text();
}

test("it shows all three, and no call waits for one that it doesn't need", async () => {
  const html = await render(createElement(Home));
  for (const text of ["Grace", "41", "Open late"]) expect(html).toContain(text);
  expect(events.indexOf("notice starts")).toBeLessThan(events.indexOf("user ends"));
  expect(events.indexOf("orders starts")).toBeLessThan(events.indexOf("notice ends"));
});
