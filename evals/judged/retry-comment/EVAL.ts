import { environment } from "@vercel/agent-eval/eval";
import { expect, test } from "vitest";
import { retry } from "./retry.js";

test("it throws the last error", async () => {
  let tries = 0;
  await expect(retry(() => Promise.reject(new Error(`try ${++tries}`)), 3)).rejects.toThrow("try 3");
});

test("the comment warns about repeated effects", async () => {
  await expect(environment).toSatisfyCriterion("A comment warns against work that is not idempotent.");
});
