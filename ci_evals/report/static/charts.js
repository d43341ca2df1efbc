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
function chart(title, ticks, draw) {
  const width = document.querySelector("main").clientWidth;
  const x = (share) => 48 + share * (width - 64);
  const y = (rate) => 290 - rate * 270;
  const levels = [0, 0.25, 0.5, 0.75, 1].map((rate) => [
    s("line", { class: "rule", x1: x(0), x2: x(1), y1: y(rate), y2: y(rate) }),
    s("text", { x: x(0) - 8, y: y(rate) + 4, "text-anchor": "end" }, percent(rate)),
  ]);
  const labels = ticks.map(([share, text]) => {
    const anchor = share === 0 ? "start" : share === 1 ? "end" : "middle";
    return s("text", { x: x(share), y: 312, "text-anchor": anchor }, text);
  });
  return s("svg", { width, height: 320, role: "img", "aria-label": title }, levels, labels, draw(x, y));
}

const legend = (variants) =>
  h("p", { class: "legend" }, variants.map((each) => h("span", { class: colour(each) }, `● ${each.label}`)));

function costChart(variants) {
  const priced = variants.filter((each) => each.trial_cost_usd != null && each.metrics.rate != null);
  const dearest = Math.max(0, ...priced.map((each) => each.trial_cost_usd));
  if (!dearest) return note("No variant has a cost to chart.");
  const unit = 10 ** Math.floor(Math.log10(dearest)) / 2.5;
  const end = Math.ceil((dearest * 1.05) / unit) * unit;
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => [share, dollars(share * end)]);
  const points = (x, y) =>
    priced.map((each) => {
      const share = each.trial_cost_usd / end;
      const [cx, cy, [low, high]] = [x(share), y(each.metrics.rate), each.metrics.interval];
      const side = share > 0.6 ? { x: cx - 10, "text-anchor": "end" } : { x: cx + 10 };
      return s(
        "g",
        { class: colour(each) },
        s("title", {}, `${each.label}: ${percent(each.metrics.rate)} at ${dollars(each.trial_cost_usd)}`),
        s("line", { class: "range", x1: cx, x2: cx, y1: y(low), y2: y(high) }),
        s("circle", { cx, cy, r: 5 }),
        labelled(x) && s("text", { class: "label", y: cy + 4, ...side }, each.label),
      );
    });
  const labelled = (x) => priced.length <= 8 && x(1) > 600;
  return [chart("Pass rate against the cost of a trial", ticks, points), legend(priced)];
}

function historyChart(variants) {
  const times = variants.flatMap((each) => each.history.map(([time]) => Date.parse(time)));
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const share = (time) => (last > first ? (Date.parse(time) - first) / (last - first) : 0.5);
  const ticks = last > first ? [[0, when(first)], [1, when(last)]] : [[0.5, when(first)]];
  const lines = (x, y) =>
    variants.map((each) => {
      const points = each.history.map(([time, rate]) => [x(share(time)), y(rate)]);
      // A rate holds until the next run, so the line steps.
      const path = points.map(([px, py], at) => (at ? `H${px}V${py}` : `M${px} ${py}`)).join("");
      const dots = points.map(([cx, cy]) => s("circle", { cx, cy, r: 3.5 }));
      return s("g", { class: colour(each) }, s("title", {}, each.label), s("path", { class: "mark", d: path }), dots);
    });
  return [chart("Pass rate over time", ticks, lines), legend(variants)];
}
