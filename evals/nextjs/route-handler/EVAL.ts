import { NextRequest } from "next/server";
import { expect, test } from "vitest";
import { parts } from "./lib/parts";

async function get(id: string): Promise<Response> {
  const { GET } = await import("./app/api/parts/[id]/route");
  const request = new NextRequest(`https://example.com/api/parts/${id}`);
  return GET(request, { params: Promise.resolve({ id }) });
}

test("a part comes without its cost, which stays in the data", async () => {
  expect(await (await get("w-2")).json()).toEqual({ id: "w-2", name: "Washer", price: 15 });
  expect(parts[1].cost).toBe(2);
});

test("an unknown id is a 404", async () => {
  const response = await get("x-0");
  expect([response.status, await response.json()]).toEqual([404, { error: "not found" }]);
});
