// The pages about the whole suite: leaderboard, grid and history.

const ROWS_AT_ONCE = 200;
const ranked = () => [...RESULTS.variants].sort((a, b) => (b.metrics.rate ?? -1) - (a.metrics.rate ?? -1));

function leaderboardPage() {
  const rows = ranked().map((variant) => {
    const m = variant.metrics;
    return [
      [link(["evals", variant.name], variant.label), h("small", {}, `${variant.harness} · ${variant.name}`)],
      [h("strong", {}, percent(m.rate)), h("small", {}, span(m.interval))],
      intervalBar(variant),
      [`${m.passed}/${m.scored}`, m.errors > 0 && h("small", {}, `${m.errors} in error`)],
      [`${m.evals} of ${variant.all_evals}`, variant.stale > 0 && h("small", {}, `${variant.stale} stale`)],
      [percent(m.pass_at_k), h("small", {}, `k = ${m.k}`)],
      [percent(m.pass_all_k), h("small", {}, `k = ${m.k}`)],
      m.steps?.toFixed(1) ?? "–",
      seconds(m.seconds),
      m.passed ? dollars(m.cost_usd) : "–",
      dollars(m.spend_usd),
    ];
  });
  const heads = ["Variant", "Pass rate", "", "Trials", "Evals", "pass@k", "pass^k", "Steps", "Time", "Cost", "Spend"];
  return [
    h("h1", {}, "Leaderboard"),
    note("The mean pass rate over evals, with an approximate 95% interval. Steps, time and cost are means over passing trials."),
    table(heads, rows),
    h("h2", {}, "Cost against pass rate"),
    note("The mean cost of a trial, passed or failed. Higher and further left is better."),
    costChart(ranked()),
  ];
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
  const variants = ranked().filter((each) => !only || each.name === only);
  const rateOf = (variant, name) => {
    const [passed, scored] = Object.hasOwn(variant.cells, name) ? variant.cells[name] : [];
    return scored ? passed / scored : null;
  };
  const rows = [...new Set(variants.flatMap((each) => Object.keys(each.cells)))].sort().map((name, at) => {
    const rates = variants.map((each) => rateOf(each, name));
    const known = rates.filter((rate) => rate != null);
    const overall = known.length ? known.reduce((a, b) => a + b) / known.length : null;
    return { name, overall, known, keys: [at, overall, ...rates] };
  });
  const filters = {
    "All evals": () => true,
    "With a failure": (row) => row.known.some((rate) => rate < 1),
    "Never passed": (row) => row.overall === 0,
    "Always passed": (row) => row.overall === 1,
  };
  const view = { column: 1, direction: 1, limit: ROWS_AT_ONCE };
  const search = h("input", { type: "search", placeholder: "Filter evals", "aria-label": "Filter evals", input: draw });
  const options = Object.keys(filters).map((name) => h("option", {}, name));
  const filter = h("select", { "aria-label": "Show", change: draw }, options);
  const [grid, count] = [h("div", {}), h("span", { class: "soft", role: "status" })];

  function head(text, column) {
    const sort = () => {
      Object.assign(view, { column, direction: view.column === column ? -view.direction : 1 });
      draw();
      grid.querySelectorAll("th button")[column].focus();
    };
    const order = view.column === column && (view.direction > 0 ? "ascending" : "descending");
    return h("th", { "aria-sort": order }, h("button", { click: sort }, text));
  }

  function draw() {
    const key = (row) => view.direction * (row.keys[view.column] ?? view.direction * 1e9);
    const shown = rows
      .filter((row) => row.name.toLowerCase().includes(search.value.toLowerCase()) && filters[filter.value](row))
      .sort((a, b) => key(a) - key(b));
    const body = shown
      .slice(0, view.limit)
      .map((row) => [row.name, percent(row.overall), ...variants.map((each) => cellPill(each, row.name))]);
    const heads = ["Eval", "Mean", ...variants.map((each) => each.label)].map(head);
    const more = () => ((view.limit += ROWS_AT_ONCE), draw());
    const button = shown.length > view.limit && h("button", { class: "more", click: more }, "Show more");
    grid.replaceChildren(h("div", {}, table(heads, body, { class: "grid" }), button));
    count.textContent = `${shown.length} of ${rows.length}`;
  }

  draw();
  return [
    h("h1", {}, only ? (variants[0]?.label ?? only) : "Evals"),
    note("Passes out of trials. Choose a heading to sort, or a cell for its trials."),
    h("div", { class: "controls" }, search, filter, count),
    grid,
  ];
}

function historyPage() {
  const variants = ranked().filter((each) => each.history.length);
  const rows = variants
    .flatMap((each) => each.history.map(([time, rate, evals]) => [time, each.label, percent(rate), evals]))
    .sort((a, b) => Date.parse(b[0]) - Date.parse(a[0]))
    .slice(0, ROWS_AT_ONCE);
  return [
    h("h1", {}, "History"),
    note("Each variant's mean pass rate after each run, over the evals that had results by then."),
    variants.length > 0 && historyChart(variants),
    table(["When", "Variant", "Pass rate", "Evals"], rows.map(([time, ...rest]) => [when(time), ...rest])),
  ];
}
