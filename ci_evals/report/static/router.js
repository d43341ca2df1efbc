// The address after # chooses the page.

const PAGES = { "": leaderboardPage, evals: gridPage, history: historyPage, cell: cellPage, trial: trialPage };

async function show() {
  const hash = location.hash;
  let page, content;
  try {
    let rest;
    [page = "", ...rest] = hash.slice(2).split("/").map(decodeURIComponent);
    content = RESULTS.variants.length
      ? await PAGES[page](...rest)
      : [h("h1", {}, "No results yet"), note("`ci-evals run` makes some.")];
  } catch (error) {
    console.error(error);
    content = [h("h1", {}, "Not in this report"), note(link([], "Go to the leaderboard"))];
  }
  if (hash !== location.hash) return;
  const main = document.querySelector("main");
  main.replaceChildren(h("div", {}, content));
  document.title = `${main.querySelector("h1").textContent} · ${RESULTS.name}`;
  for (const each of document.querySelectorAll("nav a")) {
    if (each.hash === `#/${page}`) each.setAttribute("aria-current", "page");
    else each.removeAttribute("aria-current");
  }
}

document.getElementById("name").textContent = `${RESULTS.name} evals`;
addEventListener("hashchange", async () => {
  await show();
  document.querySelector("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
show();
