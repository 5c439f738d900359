// The chat's log. A redraw brings only its newest lines, so those above them stay as they are.

import { press, showTimes } from "./common.js";

const log = document.getElementById("said");
const earlier = document.getElementById("earlier");
const drawn = new WeakMap(); // each line's HTML as the server sent it

function linesOf(page) {
  const lines = [...page.getElementById("said").children];
  for (const line of lines) drawn.set(line, line.outerHTML);
  return lines;
}

function offerEarlier(page) {
  const { before = "" } = page.getElementById("earlier").dataset;
  earlier.dataset.before = before;
  earlier.hidden = !before;
}

function replace(old, fresh) {
  const folds = fresh.querySelectorAll("details");
  old.querySelectorAll("details").forEach((fold, at) => folds[at]?.toggleAttribute("open", fold.open));
  old.replaceWith(fresh);
}

export function update(page) {
  const lines = linesOf(page);
  // With no line in common, more than a page may have been missed.
  if (!lines.some((line) => document.getElementById(line.id))) {
    log.replaceChildren();
    offerEarlier(page);
  }
  let next = null;
  for (const line of lines.reverse()) {
    const old = document.getElementById(line.id);
    if (!old) log.insertBefore(line, next);
    else if (drawn.get(old) !== drawn.get(line)) replace(old, line);
    next = document.getElementById(line.id);
  }
}

async function showEarlier() {
  const address = new URL(location.href), { before } = earlier.dataset;
  address.searchParams.set("before", before);
  const response = await fetch(address, { signal: AbortSignal.timeout(15000) }).catch(() => null);
  if (!response?.ok) throw new Error("The earlier messages could not be loaded. Try again.");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (before !== earlier.dataset.before) return; // the log has been replaced meanwhile
  const first = log.firstElementChild ?? log, top = first.getBoundingClientRect().top;
  log.prepend(...linesOf(page).filter((line) => !document.getElementById(line.id)));
  offerEarlier(page);
  if (earlier.hidden) log.focus({ preventScroll: true });
  showTimes();
  scrollBy(0, first.getBoundingClientRect().top - top);
}

linesOf(document);
earlier.addEventListener("click", () => press(earlier, showEarlier));
