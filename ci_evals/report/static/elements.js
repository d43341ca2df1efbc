// Building blocks. Text only ever becomes a text node, so nothing that an agent wrote is markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

const address = (...parts) => "#/" + parts.map(encodeURIComponent).join("/");
const link = (parts, ...text) => h("a", { href: address(...parts) }, text);
const note = (...text) => h("p", { class: "soft" }, text);
const pill = (kind, text = kind) => h("span", { class: `pill ${kind}` }, text);

function facts(pairs) {
  const items = pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "facts" }, items);
}

// Only all or nothing rounds to 100% or 0%.
function percent(rate) {
  if (rate == null) return "–";
  const whole = Math.round(rate * 100);
  return `${rate === 0 || rate === 1 ? whole : Math.min(99, Math.max(1, whole))}%`;
}

const span = (interval) => (interval ? `${percent(interval[0]).slice(0, -1)}–${percent(interval[1])}` : "–");
const dollars = (amount) => (amount == null ? "unknown" : `$${amount.toFixed(amount && amount < 0.1 ? 4 : 2)}`);
const seconds = (time) => (time == null ? "–" : time < 90 ? `${time.toFixed(1)} s` : `${Math.round(time / 60)} min`);
const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const colour = (variant) => `c${RESULTS.variants.indexOf(variant) % 10}`;
const variantNamed = (name) => RESULTS.variants.find((each) => each.name === name);
const labelOf = (name) => variantNamed(name)?.label ?? name;

function commitLink(commit) {
  if (!commit) return "–";
  const short = h("code", {}, commit.slice(0, 7));
  return RESULTS.repository ? h("a", { href: `${RESULTS.repository}/commit/${commit}` }, short) : short;
}

function diffView(diff, attributes = {}) {
  const kind = (line) => (/^(diff |@@|--- |\+\+\+ )/.test(line) ? "soft" : { "+": "passed", "-": "failed" }[line[0]]);
  const lines = diff.trimEnd().split("\n");
  return h("pre", attributes, lines.map((line) => h("span", { class: kind(line) }, line || " ")));
}
