// Tables. How one is sorted and filtered lives in the address, so that Back and a shared link keep it.

const ROWS_AT_ONCE = 200;

const query = () => new URLSearchParams(location.hash.split("?")[1]);

function remember(changes) {
  const next = query();
  for (const [key, value] of Object.entries(changes)) value ? next.set(key, value) : next.delete(key);
  history.replaceState(null, "", `${location.hash.split("?")[0] || "#/"}${next.size ? `?${next}` : ""}`);
}

function table(heads, rows, attributes = {}) {
  const wrapped = (tag) => (each) => (each?.tagName === tag.toUpperCase() ? each : h(tag, {}, each));
  const body = rows.map((row) => h("tr", {}, row.map(wrapped("td"))));
  const head = h("thead", {}, h("tr", {}, heads.map(wrapped("th"))));
  return h("div", { class: "scroll", tabindex: 0 }, h("table", attributes, head, h("tbody", {}, body)));
}

// A column is {head, cell(row), key(row)}, and one without a key doesn't sort. `sort` names the
// first order by a column's head, with "-" before it for descending. `filters` are tests by name.
function sortable(columns, rows, { sort = "", search, filters, attributes } = {}) {
  const [holder, count] = [h("div", {}), h("span", { class: "soft", role: "status" })];
  const update = (changes) => (remember({ rows: "", ...changes }), draw());
  const order = () => query().get("sort") ?? sort;
  const isSortedBy = (column) => [column.head, `-${column.head}`].includes(order());

  function head(column, at) {
    if (!column.key) return column.head;
    const choose = () => {
      update({ sort: order() === column.head ? `-${column.head}` : column.head });
      holder.querySelectorAll("th")[at].firstChild.focus();
    };
    const direction = isSortedBy(column) && (order() === column.head ? "ascending" : "descending");
    return h("th", { "aria-sort": direction }, h("button", { click: choose }, column.head));
  }

  function sorted(some) {
    const column = columns.find((each) => each.key && isSortedBy(each));
    if (!column) return some;
    const sign = order() === column.head ? 1 : -1;
    // Whatever is unknown comes last, in either direction.
    const compare = (a, b) => (a == null) - (b == null) || sign * ((a > b) - (a < b));
    return some.sort((a, b) => compare(column.key(a), column.key(b)));
  }

  function draw() {
    const [words, test] = [(query().get("q") ?? "").toLowerCase(), filters?.[query().get("show")]];
    const found = sorted(rows.filter((row) => (!search || search(row).toLowerCase().includes(words)) && (!test || test(row))));
    const limit = Number(query().get("rows")) || ROWS_AT_ONCE;
    const body = found.slice(0, limit).map((row) => columns.map((each) => each.cell(row)));
    const more = h("button", { class: "more", click: () => update({ rows: limit + ROWS_AT_ONCE }) }, "Show more");
    const rest = found.length > limit && note(`The first ${limit} of ${found.length} rows. `, more);
    holder.replaceChildren(h("div", {}, table(columns.map(head), body, attributes), rest));
    count.textContent = `${found.length} of ${rows.length}`;
  }

  draw();
  if (!search) return holder;
  const input = (event) => update({ q: event.target.value });
  const box = h("input", { type: "search", placeholder: "Filter evals", "aria-label": "Filter evals", value: query().get("q"), input });
  const options = Object.keys(filters).map((name) => h("option", { selected: name === query().get("show") }, name));
  const select = h("select", { "aria-label": "Show", change: (event) => update({ show: event.target.value }) }, options);
  return [h("div", { class: "controls" }, box, select, count), holder];
}
