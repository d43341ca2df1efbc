// The pages about one cell and one trial, whose data are loaded only when asked for.

window.CELLS = {};

async function loadCell(variantName, name) {
  const variant = RESULTS.variants.find((each) => each.name === variantName);
  const [, , , stale, file] = variant.cells[name];
  if (!CELLS[file]) {
    await new Promise((load, error) => document.head.append(h("script", { src: `cells/${file}.js`, load, error })));
  }
  return { variant, stale, ...CELLS[file] };
}

async function cellPage(variantName, name) {
  const { variant, stale, metrics: m, trials, history } = await loadCell(variantName, name);
  const rows = trials.map((trial) => [
    link(["trial", variantName, name, trial.id], `Trial ${trial.slot}`),
    pill(trial.status),
    trial.steps,
    seconds(trial.duration_s),
    dollars(trial.cost_usd),
    h("td", { class: "wrap" }, trial.reason.split("\n")[0].slice(0, 200)),
  ]);
  const projected = (value, projection) => [percent(value), h("small", {}, ` projected ${percent(projection)}`)];
  return [
    h("h1", {}, name),
    note(link(["evals", variantName], variant.label), stale && " · stale: the eval or experiment has changed since"),
    facts([
      ["Passed", `${m.passed}/${m.scored}`],
      ["95% interval", span(m.interval)],
      [`pass@${m.k}`, projected(m.pass_at_k, m.projected_pass_at_k)],
      [`pass^${m.k}`, projected(m.pass_all_k, m.projected_pass_all_k)],
      ["Spend", dollars(m.spend_usd)],
      ["Errors", m.errors],
      ["Retries", m.retries],
    ]),
    table(["Trial", "Status", "Steps", "Time", "Cost", "Reason"], rows),
    history.length > 1 && [
      h("h2", {}, "Each version of its inputs and graders"),
      table(["When", "Passed"], history.map(([time, count]) => [when(time), count]).reverse()),
    ],
  ];
}

function diffView(diff) {
  const kind = (line) => (/^(diff |@@|--- |\+\+\+ )/.test(line) ? "soft" : { "+": "passed", "-": "failed" }[line[0]]);
  const lines = diff.trimEnd().split("\n");
  return h("pre", { id: "patch" }, lines.map((line) => h("span", { class: kind(line) }, line || " ")));
}

function stepView(step) {
  const calls = step.calls.map((call) => [
    h("pre", {}, h("span", { class: "soft" }, call.name), call.input),
    call.output && h("details", {}, h("summary", {}, "Output"), h("pre", {}, call.output)),
  ]);
  return h("li", {}, h("small", {}, step.source), h("p", { class: "message" }, step.message), calls);
}

async function trialPage(variantName, name, id) {
  const { variant, trials } = await loadCell(variantName, name);
  const trial = trials.find((each) => each.id === id);
  const tokens = (key) => trial.usage?.[key].toLocaleString() ?? "unknown";
  const checks = [...trial.checks]
    .sort((a, b) => a.passed - b.passed)
    .map((check) =>
      h("li", {}, pill(check.passed ? "passed" : "failed"), ` ${check.name}`, check.detail && h("pre", {}, check.detail)),
    );
  return [
    h("h1", {}, `Trial ${trial.slot} `, pill(trial.status)),
    note(link(["cell", variantName, name], name), ` · ${variant.label} · ${when(trial.started_at)} · ${trial.sandbox}`),
    facts([
      ["Cost", dollars(trial.cost_usd)],
      ["Time", seconds(trial.duration_s)],
      ["Steps", trial.steps],
      ["Input tokens", tokens("input")],
      ["Cache read", tokens("cache_read")],
      ["Cache write", tokens("cache_write")],
      ["Output tokens", tokens("output")],
      ...(trial.judge_cost_usd === 0 ? [] : [["Judge", dollars(trial.judge_cost_usd)]]),
      ...Object.entries(trial.metrics).map(([key, value]) => [key.replaceAll("_", " "), +value.toFixed(2)]),
    ]),
    h("h2", {}, "Graders"),
    checks.length ? h("ul", { class: "plain" }, checks) : h("pre", {}, trial.reason),
    h("h2", {}, "Patch"),
    trial.diff ? diffView(trial.diff) : note(trial.diff == null ? "No patch was kept." : "The agent changed nothing."),
    h("h2", {}, "Steps"),
    h("ol", { class: "plain" }, trial.transcript.map(stepView)),
  ];
}
