// The pages about one trial, and about two side by side.

function stepView(step, open = false) {
  const calls = step.calls.map((call) => [
    h("pre", {}, h("span", { class: "soft" }, call.name), call.input),
    call.output && h("details", { open }, h("summary", {}, "Output"), h("pre", {}, call.output)),
  ]);
  return h("li", {}, h("small", {}, step.source), h("p", { class: "message" }, step.message), calls);
}

const leftOut = (trial) => note("The report leaves out the steps and patches of older versions. ", h("code", {}, `ci-evals show --trial ${trial.id}`), " has them.");
const stepsView = (steps, open = 0) => h("ol", { class: "plain" }, steps.map((step, at) => stepView(step, at < open)));
const answerView = (trial) => (trial.answer ? h("pre", {}, trial.answer) : note("The agent gave no final answer."));

function gradersView(trial) {
  const checks = [...trial.checks]
    .sort((a, b) => a.passed - b.passed)
    .map((check) => h("li", {}, check.skipped ? pill("mixed", "skipped") : pill(check.passed ? "passed" : "failed"), ` ${check.name}`, check.required === false && h("small", {}, " not required"), check.detail && h("pre", {}, check.detail)));
  return checks.length ? h("ul", { class: "plain" }, checks) : h("pre", {}, trial.reason);
}

function patchView(trial, attributes) {
  if (!trial.transcript) return leftOut(trial);
  return trial.diff ? diffView(trial.diff, attributes) : note(trial.diff == null ? "No patch was kept." : "The agent changed nothing.");
}

function forkView(fork) {
  if (!fork) return null;
  const title = fork.step ? `The fork, at step ${fork.step}` : "The fork, in the first request";
  return h("section", { id: "fork" }, h("h2", {}, title), fork.command && h("pre", {}, fork.command), diffView(fork.diff));
}

async function trialPage(variantName, name, id) {
  const { variant, trials } = await loadCell(variantName, name);
  const trial = trials.find((each) => each.id === id);
  const tokens = (key) => trial.usage?.[key].toLocaleString() ?? "unknown";
  return [
    h("h1", {}, `Trial ${trial.slot} `, pill(trial.status)),
    note(link(["cell", variantName, name], name), ` · ${variant.label} · ${trial.set} · ${when(trial.started_at)} · ${trial.sandbox}`),
    facts([
      ["Cost", dollars(trial.cost_usd)],
      ...(trial.replayed_turns ? [["Paid", dollars(trial.spent_usd)], ["Replayed turns", trial.replayed_turns]] : []),
      ["Time", seconds(trial.duration_s)],
      ["Steps", trial.steps],
      ["Input tokens", tokens("input")],
      ["Cache read", tokens("cache_read")],
      ["Cache write", tokens("cache_write")],
      ["Output tokens", tokens("output")],
      ...(trial.judge_cost_usd === 0 ? [] : [["Judge", dollars(trial.judge_cost_usd)]]),
      ...Object.entries(trial.metrics).map(([key, value]) => [key.replaceAll("_", " "), +value.toFixed(2)]),
    ]),
    forkView(trial.fork),
    h("h2", {}, "Graders"),
    gradersView(trial),
    h("h2", {}, "Final answer"),
    answerView(trial),
    h("h2", {}, "Patch"),
    patchView(trial, { id: "patch" }),
    trial.transcript && [h("h2", {}, "Steps"), stepsView(trial.transcript)],
  ];
}

// How many steps two trials have in common. Their outputs may differ in ways that are no fork, such
// as a time, so steps are told apart by what the agent did, and by where a fork is known to be.
function sharedSteps(sides) {
  const [left, right] = sides.map((each) => each.transcript ?? []);
  const did = (step) => JSON.stringify([step?.message, step?.calls.map((call) => call.input)]);
  const fork = sides[1].fork ?? sides[0].fork;
  let [shared, responses] = [0, 0];
  for (; shared < left.length && did(left[shared]) === did(right[shared]); shared++) {
    responses += left[shared].source !== "user";
    if (fork && responses >= fork.step && left[shared].source !== "user") break;
  }
  return shared;
}

async function comparePage(variantName, name, ...ids) {
  const { variant, trials } = await loadCell(variantName, name);
  const sides = ids.map((id) => trials.find((each) => each.id === id));
  const shared = sharedSteps(sides);
  const title = (trial) => h("h3", {}, link(["trial", variantName, name, trial.id], `${trial.set}, trial ${trial.slot}`), " ", pill(trial.status));
  const both = (heading, view) => [h("h2", {}, heading), h("div", { class: "sides" }, sides.map((each) => h("div", {}, title(each), view(each))))];
  const rest = (trial) => (trial.transcript.length > shared ? stepsView(trial.transcript.slice(shared), 1) : note("No further steps."));
  return [
    h("h1", {}, `Two trials of ${name}`),
    note(link(["cell", variantName, name], name), ` · ${variant.label}`),
    comparer(variantName, name, trials, ids),
    forkView(sides[1].fork),
    shared > 0 && h("details", {}, h("summary", {}, `Steps in common: ${shared}`), stepsView(sides[0].transcript.slice(0, shared))),
    both("From where they part", (trial) => (trial.transcript ? rest(trial) : leftOut(trial))),
    both("Graders", gradersView),
    both("Final answer", answerView),
    both("Patch", (trial) => patchView(trial)),
  ];
}
