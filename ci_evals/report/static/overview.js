// The pages about the whole suite: leaderboard, grid and history.

const ranked = () => [...RESULTS.variants].sort((a, b) => (b.metrics.rate ?? -1) - (a.metrics.rate ?? -1));
const withTrials = () => ranked().filter((each) => Object.keys(each.cells).length);

const MEANINGS = [
  ["Pass rate", "The mean of the evals' pass rates, with an approximate 95% interval."],
  ["Score", "Shown where graders give partial credit, such as the share of a case's statements that held."],
  ["Trials, Evals", "Passes out of scored trials; evals with results, out of all. A stale result is of inputs that have changed since."],
  ["pass@k, pass^k", "The chance that any, or that all, of k trials pass."],
  ["Steps, Time", "Means over passing trials. A step is one response of the model."],
  ["Cost per pass", "What all scored trials cost, passed or failed, divided by the passes."],
  ["Spend", "What was paid for these results, with retries and the judge, and without replayed turns."],
];

const scoreBeside = (m) => (percent(m.score) === percent(m.rate) ? "" : `, score ${percent(m.score)}`);

function costPerPass({ metrics: m, trial_cost_usd: cost }) {
  return cost == null || !m.passed ? null : (cost * m.scored) / m.passed;
}

function variantName(variant) {
  const baseline = RESULTS.pairs.find(([, name]) => name === variant.name)?.[0];
  const about = [variant.harness, variant.model, baseline && `baseline: ${labelOf(baseline)}`];
  return [link(["evals", variant.name], variant.label), h("small", {}, about.filter(Boolean).join(" · "))];
}

function leaderboardPage() {
  const figure = (head, name, text) => ({ head, key: (v) => v.metrics[name], cell: (v) => text(v.metrics[name], v.metrics, v) });
  const ofK = (rate, m) => [percent(rate), h("small", {}, `k = ${m.k}`)];
  const columns = [
    { head: "Variant", key: (v) => v.label, cell: variantName },
    figure("Pass rate", "rate", (rate, m) => [h("strong", {}, percent(rate)), h("small", {}, span(m.interval) + scoreBeside(m))]),
    { head: "", cell: intervalBar },
    figure("Trials", "scored", (n, m) => [`${m.passed}/${n}`, m.errors > 0 && h("small", {}, `${m.errors} in error`)]),
    figure("Evals", "evals", (n, m, v) => [`${n} of ${v.all_evals}`, v.stale > 0 && h("small", {}, `${v.stale} stale`)]),
    figure("pass@k", "pass_at_k", ofK),
    figure("pass^k", "pass_all_k", ofK),
    figure("Steps", "steps", (steps) => steps?.toFixed(1) ?? "–"),
    figure("Time", "seconds", seconds),
    { head: "Cost per pass", key: costPerPass, cell: (v) => (v.metrics.passed ? dollars(costPerPass(v)) : "–") },
    figure("Spend", "spend_usd", dollars),
  ];
  const imported = RESULTS.variants.filter((each) => !withTrials().includes(each));
  return [
    h("h1", {}, "Leaderboard"),
    sortable(columns, withTrials(), { sort: "-Pass rate" }),
    imported.length > 0 && note(`${imported.map((each) => each.label).join(", ")}: only imported results, under `, link(["history"], "History"), "."),
    h("details", {}, h("summary", {}, "What the columns mean"), h("dl", {}, MEANINGS.map(([a, b]) => [h("dt", {}, a), h("dd", {}, b)]))),
    pairsSection(),
    h("h2", {}, "Cost against pass rate"),
    note("The mean cost of a trial, passed or failed. Higher and further left is better."),
    costChart(withTrials()),
  ];
}

function pairsSection() {
  const rows = RESULTS.pairs.map(([base, name, words]) => [labelOf(name), labelOf(base), h("td", { class: "wrap" }, words)]);
  return rows.length > 0 && [h("h2", {}, "Against a baseline"), table(["Variant", "Its baseline", "Difference"], rows)];
}

function cellPill(variant, name) {
  if (!Object.hasOwn(variant.cells, name)) return h("span", { class: "soft" }, "–");
  const [passed, scored, errors, stale] = variant.cells[name];
  const kind = !scored ? "error" : passed === scored ? "passed" : passed ? "mixed" : "failed";
  const remarks = [stale && "stale", scored > 0 && errors > 0 && `${errors} in error`].filter(Boolean);
  const text = pill(kind, scored ? `${passed}/${scored}` : "error");
  return [link(["cell", variant.name, name], text), remarks.length > 0 && h("small", {}, remarks.join(", "))];
}

function gridPage(only) {
  const variants = withTrials().filter((each) => !only || each.name === only);
  const rateOf = (variant, name) => {
    const [passed, scored] = Object.hasOwn(variant.cells, name) ? variant.cells[name] : [];
    return scored ? passed / scored : null;
  };
  const rows = [...new Set(variants.flatMap((each) => Object.keys(each.cells)))].sort().map((name) => {
    const known = variants.map((each) => rateOf(each, name)).filter((rate) => rate != null);
    return { name, known, overall: known.length ? known.reduce((a, b) => a + b) / known.length : null };
  });
  const columns = [
    { head: "Eval", key: (row) => row.name, cell: (row) => row.name },
    { head: "Mean", key: (row) => row.overall, cell: (row) => percent(row.overall) },
    ...variants.map((each) => ({ head: each.label, key: (row) => rateOf(each, row.name), cell: (row) => cellPill(each, row.name) })),
  ];
  const filters = {
    "All evals": () => true,
    "With a failure": (row) => row.known.some((rate) => rate < 1),
    "Never passed": (row) => row.overall === 0,
    "Always passed": (row) => row.overall === 1,
  };
  return [
    h("h1", {}, only ? labelOf(only) : "Evals"),
    note("Passes out of trials. Choose a heading to sort, or a cell for its trials."),
    sortable(columns, rows, { sort: "Mean", search: (row) => row.name, filters, attributes: { class: "grid" } }),
  ];
}

function historyPage(name) {
  const variants = ranked().filter((each) => each.history.length);
  const variant = name ? variantNamed(name) : variants[0];
  if (!name && !variant) return [h("h1", {}, "History"), note("No trial has a score yet.")];
  const options = variants.map((each) => h("option", { value: each.name, selected: each === variant }, each.label));
  const change = (event) => (location.hash = address("history", event.target.value));
  const columns = [
    { head: "When", key: (point) => Date.parse(point.time), cell: (point) => when(point.time) },
    { head: "Commit", cell: (point) => commitLink(point.commit) },
    { head: "Pass rate", key: (point) => point.rate, cell: (point) => percent(point.rate) },
    { head: "95% interval", cell: (point) => span(point.interval) },
    { head: "Evals", cell: (point) => [point.evals, point.imported > 0 && h("small", {}, `${point.imported} imported`)] },
  ];
  return [
    h("h1", {}, "History"),
    note("The mean pass rate after each run, over the evals that had results by then. A hollow point includes another tool's results."),
    h("div", { class: "controls" }, h("select", { "aria-label": "Variant", change }, options)),
    historyChart(variant),
    sortable(columns, variant.history, { sort: "-When" }),
  ];
}
