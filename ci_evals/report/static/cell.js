// The page about one cell, whose data are loaded only when asked for.

window.CELLS = {};

class LoadError extends Error {}

async function loadCell(variantName, name) {
  const variant = variantNamed(variantName);
  const [, , , stale, file] = variant.cells[name];
  if (!CELLS[file]) {
    await new Promise((done) => document.head.append(h("script", { src: `cells/${file}.js`, load: done, error: done })));
  }
  if (!CELLS[file]) throw new LoadError(`cells/${file}.js is missing or damaged. Reload, or unpack the whole report.`);
  const trials = CELLS[file].sets.flatMap((set) => set.trials.map((trial) => ({ ...trial, set: set.title })));
  return { variant, stale, trials, ...CELLS[file] };
}

function replayWords(trial) {
  if (trial.fork) return `forked at step ${trial.fork.step}`;
  return trial.replayed_turns ? `${trial.replayed_turns} of ${trial.steps} turns` : "–";
}

// Two lists from which to choose any two of a cell's trials.
function comparer(variantName, name, trials, chosen) {
  const text = (trial) => `${trial.set}, trial ${trial.slot}: ${trial.status}, ${when(trial.started_at)}`;
  const lists = ["Left trial", "Right trial"].map((label, side) =>
    h("select", { "aria-label": label }, trials.map((each) => h("option", { value: each.id, selected: each.id === chosen[side] }, text(each)))),
  );
  const click = () => (location.hash = address("compare", variantName, name, ...lists.map((each) => each.value)));
  return h("div", { class: "controls" }, lists, h("button", { class: "more", click }, "Compare"));
}

function setView(variantName, name, set) {
  const scored = set.trials.filter((trial) => trial.status !== "error");
  const rows = set.trials.map((trial) => [
    link(["trial", variantName, name, trial.id], `Trial ${trial.slot}`),
    pill(trial.status),
    trial.steps,
    seconds(trial.duration_s),
    dollars(trial.cost_usd),
    replayWords(trial),
    h("td", { class: "wrap" }, trial.reason.split("\n")[0]),
  ]);
  const [{ started_at: time, commit }] = set.trials;
  const title = `${set.title}: ${scored.filter((trial) => trial.status === "passed").length}/${scored.length}`;
  const heading = h("summary", {}, h("h2", {}, title), h("small", {}, ` ${when(time)} `, commit && commitLink(commit)));
  const heads = ["Trial", "Status", "Steps", "Time", "Cost", "Replay", "Reason"];
  return h("details", { class: "set", open: !set.title.startsWith("Earlier") }, heading, table(heads, rows));
}

async function cellPage(variantName, name) {
  const { variant, stale, metrics: m, sets, trials } = await loadCell(variantName, name);
  const projected = (value, projection) => [percent(value), h("small", {}, ` projected ${percent(projection)}`)];
  const other = sets[1]?.trials[0] ?? trials[1];
  return [
    h("h1", {}, name),
    note(link(["evals", variantName], variant.label), stale && " · stale: the eval or experiment has changed since"),
    facts([
      ["Passed", `${m.passed}/${m.scored}${scoreBeside(m)}`],
      ["95% interval", span(m.interval)],
      [`pass@${m.k}`, projected(m.pass_at_k, m.projected_pass_at_k)],
      [`pass^${m.k}`, projected(m.pass_all_k, m.projected_pass_all_k)],
      ["Spend", dollars(m.spend_usd)],
      ["Errors", m.errors],
      ["Retries", m.retries],
      ...Object.entries(m.optional_checks).map(([check, count]) => [`${check} (not required)`, `${count.passed}/${count.scored}`]),
    ]),
    other && comparer(variantName, name, trials, [other.id, trials[0].id]),
    sets.map((set) => setView(variantName, name, set)),
  ];
}
