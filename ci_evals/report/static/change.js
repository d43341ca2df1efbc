// The page about a pull request: the base against the change, worst first.

const GROUPS = { finding: "Findings", noise: "Lower, but may be noise", apart: "Not compared", steady: "The same or better" };

const hasCell = (line) => Object.hasOwn(variantNamed(line.variant)?.cells ?? {}, line.eval);
const cellLink = (line) => (hasCell(line) ? link(["cell", line.variant, line.eval], line.eval) : line.eval);
const fileList = (files) => files.map((file, at) => [at > 0 && ", ", h("code", {}, file)]);

function trialLink(line) {
  if (!line.trial || !hasCell(line)) return null;
  if (!line.base_trial) return link(["trial", line.variant, line.eval, line.trial], "Read the trial");
  return link(["compare", line.variant, line.eval, line.base_trial, line.trial], "Beside the base's trial");
}

function findingView(line) {
  const [where, diff] = line.fork ?? [];
  return h(
    "li",
    {},
    h("h3", {}, cellLink(line), ` with ${labelOf(line.variant)} `, pill("failed", `${line.base} → ${line.head}`)),
    h("p", {}, line.status),
    line.files.length > 0 && note("Changed: ", fileList(line.files)),
    where && [note(`Noticed ${where}:`), diff && diffView(diff)],
    line.reason && [note("Failed:"), h("pre", {}, line.reason)],
    h("p", {}, trialLink(line)),
  );
}

function changePage() {
  const pull = RESULTS.pull;
  const findings = pull.cells.filter((line) => line.group === "finding");
  const verdicts = pull.variants.map((each) => [labelOf(each.name), each.evals, each.base, each.head, h("td", { class: "wrap" }, each.verdict)]);
  const changed = (line) => line.files.length > 0 && h("details", {}, h("summary", {}, line.files.length), fileList(line.files));
  const columns = [
    { head: "Eval", key: (line) => line.eval, cell: cellLink },
    { head: "Variant", key: (line) => labelOf(line.variant), cell: (line) => labelOf(line.variant) },
    { head: "Base", cell: (line) => line.base },
    { head: "Now", cell: (line) => line.head },
    { head: "Note", cell: (line) => h("td", { class: "wrap" }, line.status || GROUPS[line.group].toLowerCase()) },
    { head: "Changed files", cell: changed },
    { head: "", cell: trialLink },
  ];
  const filters = { "All cells": () => true };
  for (const [group, name] of Object.entries(GROUPS)) filters[name] = (line) => line.group === group;
  return [
    h("h1", {}, pull.title.replaceAll("`", "")),
    note(pull.base && ["Against ", commitLink(pull.base), " · "], pull.money.replaceAll("`", ""), ". ", pull.replayed),
    table(["Variant", "Evals", "Base", "Now", "Verdict"], verdicts),
    pull.moved.length > 0 && note(`Versions that moved: ${pull.moved.join(", ")}.`),
    pull.unseen.length > 0 && note("No trial saw a change in ", fileList(pull.unseen), "."),
    pull.setups.map((each) => [h("h2", {}, `Broken setup: ${each.evals.join(", ")}`), h("pre", {}, each.explanation)]),
    pull.unfinished.length > 0 && [
      h("h2", {}, "Incomplete"),
      table(["Eval", "Variant", "Why"], pull.unfinished.map(([variant, name, status, why]) => [name, labelOf(variant), h("td", { class: "wrap" }, `${status}. ${why}`)])),
    ],
    findings.length > 0 && [h("h2", {}, "Findings"), h("ul", { class: "plain" }, findings.map(findingView))],
    pairsSection(),
    h("h2", {}, "Every cell, worst first"),
    sortable(columns, pull.cells, { search: (line) => line.eval, filters }),
  ];
}
