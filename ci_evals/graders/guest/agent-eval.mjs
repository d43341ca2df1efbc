// Stands in for `@vercel/agent-eval/eval`. Its matchers ask the judge, which runs on the host.

import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { resolve } from "node:path";
import { expect } from "vitest";

const { CI_EVALS_BY_AGENT: byAgent, CI_EVALS_JUDGE_PORT: port } = process.env;
const path = resolve("__agent_eval__/transcript.txt");

export const environment = { subject: "environment" };
export const transcript = { subject: "transcript" };
export const transcriptPath = () => path;

async function askJudge(received, criterion) {
  if (!["environment", "transcript"].includes(received?.subject)) {
    throw new Error("This matcher takes `environment` or `transcript`.");
  }
  const socket = connect(Number(port), "127.0.0.1").setEncoding("utf8");
  socket.write(`${JSON.stringify({ subject: received.subject, criterion })}\n`);
  let reply = "";
  for await (const chunk of socket) reply += chunk;
  if (!reply) throw new Error("The judge gave no verdict.");
  return JSON.parse(reply);
}

// A solution has no transcript, so a check on one holds for it, also under `.not`.
const isSkipped = (received) => received?.subject === "transcript" && !byAgent;
function skip({ isNot, task }) {
  if (task) task.meta.skippedForSolution = true;
  return { pass: !isNot, message: () => "" };
}

expect.extend({
  async toSatisfyCriterion(received, criterion) {
    if (isSkipped(received)) return skip(this);
    const { verdict, reason } = await askJudge(received, criterion);
    return { pass: verdict === "pass", message: () => `The judge says ${verdict}: ${reason}` };
  },

  async toScoreAtLeast(received, criterion, threshold) {
    if (isSkipped(received)) return skip(this);
    const { score, reason } = await askJudge(received, criterion);
    return { pass: score >= threshold, message: () => `The judge gives ${score} for ${threshold}: ${reason}` };
  },

  toContainText(received, wanted) {
    if (received?.subject !== "transcript") throw new Error("toContainText takes `transcript`.");
    if (isSkipped(received)) return skip(this);
    const text = readFileSync(path, "utf8");
    if (!text.trim()) throw new Error("The transcript is empty.");
    const pass = typeof wanted === "string" ? text.includes(wanted) : text.search(wanted) >= 0;
    return { pass, message: () => `The transcript ${pass ? "contains" : "lacks"} ${wanted}.` };
  },
});
