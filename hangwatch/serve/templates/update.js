// Fetches a live page again, and replaces only the parts that have changed, so that what the
// reader has opened or typed in the others stays as it is.
const EVERY_MS = 3000, PATIENCE_MS = 90000;
const main = document.querySelector("main"), outdated = document.getElementById("outdated");
const sourcesOf = parent => [...parent.children].map(part => part.outerHTML);
let shown = sourcesOf(main), shownAt = new Date();

function show(page) {
  const fresh = page.querySelector("main"), sources = sourcesOf(fresh);
  const before = [...main.children];
  [...fresh.children].forEach((part, at) => {
    if (at >= before.length) main.append(part);
    else if (sources[at] !== shown[at]) replace(before[at], part);
  });
  before.slice(sources.length).forEach(part => part.remove());
  document.title = page.title;
  shown = sources;
  shownAt = new Date();
}

function replace(old, part) {
  const foldsOf = e => [e, ...e.querySelectorAll("details")].filter(d => d.matches("details"));
  const oldFolds = foldsOf(old), folds = foldsOf(part);
  if (oldFolds.length === folds.length) folds.forEach((fold, at) => fold.open = oldFolds[at].open);
  old.replaceWith(part);
}

async function update() {
  let trouble = "";
  try {
    const answer = await fetch(location.href, {signal: AbortSignal.timeout(PATIENCE_MS)});
    if (answer.ok) show(new DOMParser().parseFromString(await answer.text(), "text/html"));
    else if (answer.status === 401) trouble = "it needs its secret again, so reload it";
    else trouble = `the server answers ${answer.status}`;
  } catch {
    trouble = "the server does not answer";
  }
  const time = shownAt.toISOString().slice(0, 19).replace("T", " ");
  outdated.textContent = `This page is from ${time} UTC, and is not updating: ${trouble}.`;
  outdated.hidden = !trouble;
  setTimeout(update, EVERY_MS);
}

if ("live" in main.dataset) setTimeout(update, EVERY_MS);
