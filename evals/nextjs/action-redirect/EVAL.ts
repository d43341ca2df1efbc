import { expect, test, vi } from "vitest";
import { createNote } from "./app/actions";

vi.mock("next/cache", () => ({ revalidatePath() {}, refresh() {} }));

function submit(text: string) {
  const form = new FormData();
  form.set("text", text);
  return createNote({}, form);
}

// `redirect` works by throwing, so the action's own `catch` must not see it.
test("a saved note redirects to its page", async () => {
  await expect(submit("Buy rope")).rejects.toMatchObject({
    digest: expect.stringMatching(/^NEXT_REDIRECT;\w+;\/notes\/1;/),
  });
});

test("a failure is still returned", async () => {
  expect(await submit("")).toEqual({ error: "Could not save the note." });
});
