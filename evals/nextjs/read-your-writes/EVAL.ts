import { readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { rename } from "./app/actions";

const calls = vi.hoisted(() => [] as string[]);
vi.mock("next/cache", () => ({
  cacheTag() {},
  cacheLife() {},
  refresh() {},
  updateTag: (tag: string) => calls.push(`expire ${tag}`),
  // With a profile such as "max" it serves the stale value once more; with none it is deprecated.
  revalidateTag: (tag: string, life?: { expire?: number }) =>
    calls.push(`${life?.expire === 0 ? "expire" : "revalidate"} ${tag}`),
  revalidatePath: (path: string) => calls.push(`revalidate ${path}`),
}));

test("renaming expires the profile at once, and nothing else", async () => {
  const form = new FormData();
  form.set("name", "Grace");
  await rename(form);
  expect(calls).toEqual(["expire profile"]);
});

test("the profile is still cached", () => {
  expect(readFileSync("lib/profile.ts", "utf8")).toMatch(/["']use cache["']/);
});
