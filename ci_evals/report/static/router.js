// The address after # chooses the page.

const PAGES = {
  change: changePage,
  leaderboard: leaderboardPage,
  evals: gridPage,
  history: historyPage,
  cell: cellPage,
  trial: trialPage,
  compare: comparePage,
};

async function contentOf(page, parts) {
  if (!RESULTS.variants.length && !RESULTS.pull) return [h("h1", {}, "No results yet"), note("`ci-evals run` makes some.")];
  try {
    return await PAGES[page](...parts.map(decodeURIComponent));
  } catch (error) {
    if (error instanceof LoadError) return [h("h1", {}, "Could not load this page"), note(error.message)];
    console.error(error);
    return [h("h1", {}, "Not in this report"), note(link(["leaderboard"], "Go to the leaderboard"))];
  }
}

async function show() {
  const [hash, main] = [location.hash, document.querySelector("main")];
  const [stated, ...parts] = hash.slice(2).split("?")[0].split("/");
  const page = stated || (RESULTS.pull ? "change" : "leaderboard");
  const content = await contentOf(page, parts);
  if (hash !== location.hash) return;
  main.replaceChildren(h("div", {}, content));
  document.title = `${main.querySelector("h1").textContent} · ${RESULTS.name}`;
  for (const each of document.querySelectorAll("nav a")) {
    if (each.hash === `#/${page}`) each.setAttribute("aria-current", "page");
    else each.removeAttribute("aria-current");
  }
}

if (window.RESULTS) {
  document.getElementById("name").textContent = `${RESULTS.name} evals`;
  document.querySelector('nav a[href="#/change"]').hidden = !RESULTS.pull;
  addEventListener("hashchange", async () => {
    await show();
    document.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  });
  show();
} else {
  const advice = note("ci-evals-data.js is missing or damaged. Unpack the whole report, or write it again.");
  document.querySelector("main").replaceChildren(h("h1", {}, "Could not load the results"), advice);
}
