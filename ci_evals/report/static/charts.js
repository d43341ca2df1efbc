// Charts, as SVG that is drawn at the page's width, so that its text stays readable on a phone.

const s = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function intervalBar(variant) {
  const { rate, interval } = variant.metrics;
  if (rate == null) return null;
  const line = (kind, from, to) => s("line", { class: kind, x1: from * 140, x2: to * 140, y1: 6, y2: 6 });
  const box = { class: `bar ${colour(variant)}`, width: 140, height: 12, "aria-hidden": "true" };
  return s("svg", box, line("rule", 0, 1), line("range", ...interval), s("circle", { cx: rate * 140, cy: 6, r: 4 }));
}

// Pass rate goes up. `ticks` are [share of the width, text]; `draw` gets the two scales.
function chart(title, ticks, draw, { margin = 16, height = 320 } = {}) {
  const width = document.querySelector("main").clientWidth;
  const x = (share) => 48 + share * (width - 48 - margin);
  const y = (rate) => height - 30 - rate * (height - 50);
  const levels = [0, 0.25, 0.5, 0.75, 1].map((rate) => [
    s("line", { class: "rule", x1: x(0), x2: x(1), y1: y(rate), y2: y(rate) }),
    s("text", { x: x(0) - 8, y: y(rate) + 4, "text-anchor": "end" }, percent(rate)),
  ]);
  const labels = ticks.map(([share, text]) => {
    const anchor = share === 0 ? "start" : share === 1 ? "end" : "middle";
    return s("text", { x: x(share), y: height - 8, "text-anchor": anchor }, text);
  });
  return s("svg", { width, height, role: "img", "aria-label": title }, levels, labels, draw(x, y));
}

const LINE = 18;

// Heights for labels, given from the top down, that are near those wished and a line apart.
function spread(wished, lowest) {
  const placed = [];
  for (const each of wished) placed.push(Math.max(each, (placed.at(-1) ?? -LINE) + LINE));
  return placed.map((each, at) => Math.min(each, lowest - (placed.length - 1 - at) * LINE));
}

// `variants` come with the highest rate first. Each has a number as well as a colour.
function costChart(variants) {
  const priced = variants.filter((each) => each.trial_cost_usd != null && each.metrics.rate != null);
  const others = variants.filter((each) => !priced.includes(each)).map((each) => each.label);
  const dearest = Math.max(0, ...priced.map((each) => each.trial_cost_usd));
  if (!dearest) return note("No variant has a cost to chart.");
  const unit = 10 ** Math.floor(Math.log10(dearest)) / 2.5;
  const end = Math.ceil((dearest * 1.05) / unit) * unit;
  const wide = document.querySelector("main").clientWidth > 700;
  const ticks = (wide ? [0, 0.25, 0.5, 0.75, 1] : [0, 0.5, 1]).map((share) => [share, dollars(share * end)]);
  const named = (each, at) => `${at + 1}. ${each.label}`;
  const points = (x, y) => {
    const heights = spread(priced.map((each) => y(each.metrics.rate)), y(0));
    return priced.map((each, at) => {
      const [cx, cy, [low, high]] = [x(each.trial_cost_usd / end), y(each.metrics.rate), each.metrics.interval];
      const text = named(each, at);
      return s(
        "g",
        { class: colour(each) },
        s("title", {}, `${each.label}: ${percent(each.metrics.rate)} at ${dollars(each.trial_cost_usd)}`),
        s("line", { class: "range", x1: cx, x2: cx, y1: y(low), y2: y(high) }),
        s("path", { class: "leader", d: `M${cx} ${cy}L${x(1)} ${heights[at]}h6` }),
        s("circle", { cx, cy, r: 5 }),
        s("text", { class: "label", x: x(1) + 10, y: heights[at] + 4 }, wide ? text.replace(/^(.{34}).{2,}/, "$1…") : at + 1),
      );
    });
  };
  const room = { margin: wide ? 250 : 30, height: Math.max(320, priced.length * LINE + 60) };
  return [
    chart("Pass rate against the cost of a trial", ticks, points, room),
    h("p", { class: "legend" }, priced.map((each, at) => h("span", { class: colour(each) }, named(each, at)))),
    others.length > 0 && note(`Not charted, for want of a price or a score: ${others.join(", ")}.`),
  ];
}

function historyChart(variant) {
  const times = variant.history.map((point) => Date.parse(point.time));
  const [first, last] = [times[0], times.at(-1)];
  const share = (time) => (last > first ? (time - first) / (last - first) : 0.5);
  const day = (time) => new Date(time).toLocaleDateString([], { dateStyle: "medium" });
  const ticks = last > first ? [[0, day(first)], [1, day(last)]] : [[0.5, day(first)]];
  const line = (x, y) => {
    // A rate holds until the next run, so the line steps.
    const path = variant.history.map(({ rate }, at) => (at ? `H${x(share(times[at]))}V${y(rate)}` : `M${x(share(first))} ${y(rate)}`));
    const dots = variant.history.map(({ time, commit, rate, interval, imported }, at) => {
      const cx = x(share(times[at]));
      const title = s("title", {}, `${when(time)} ${commit?.slice(0, 7) ?? ""}: ${percent(rate)} (${span(interval)})`);
      const range = s("line", { class: "range", x1: cx, x2: cx, y1: y(interval[0]), y2: y(interval[1]) });
      return [range, s("circle", { class: imported > 0 && "hollow", cx, cy: y(rate), r: 4 }, title)];
    });
    return s("g", { class: colour(variant) }, s("path", { class: "mark", d: path.join("") }), dots);
  };
  return chart("Pass rate over time", ticks, line);
}
