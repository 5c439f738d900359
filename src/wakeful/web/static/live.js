// Keeps a page current. The server draws everything: on an event the page is fetched again and
// merged into the one on screen. Only text that is still streaming is drawn here.

import { element, root, setServerTime, showTimes } from "./common.js";

const SOONEST = 400, LATEST = 15000;
const OURS = ["open", "aria-disabled"]; // attributes that a redraw leaves as they are
const isLive = "events" in document.body.dataset;
const streaming = new Map(); // by message id; null for one that is not to be shown
let source, timer, lastId = document.body.dataset.after;
let isFetching = false, isWanted = false;

function merge(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if ("keep" in old.dataset) return;
  for (const { name } of [...old.attributes]) {
    if (!OURS.includes(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (!OURS.includes(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // A node with an id is never reused for another, so a button cannot change what it approves.
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  const unused = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const at = unused.findIndex((each) => each.nodeName === child.nodeName && each.id === child.id);
    if (at < 0) return child;
    const [same] = unused.splice(at, 1);
    merge(same, child);
    return same;
  });
  for (const child of unused) child.remove();
  // Moving an element would take the focus from it, so only new ones and text are moved.
  let next = null;
  for (const child of wanted.reverse()) {
    const isPlaced = child.parentNode === old && child.nodeType === Node.ELEMENT_NODE
      ? !next || child.compareDocumentPosition(next) & Node.DOCUMENT_POSITION_FOLLOWING
      : child.parentNode === old && child.nextSibling === next;
    if (!isPlaced) old.insertBefore(child, next);
    next = child;
  }
}

async function redraw() {
  const finished = document.querySelectorAll("[data-finished]");
  const response = await fetch(location.href, { headers: { accept: "text/html" }, signal: AbortSignal.timeout(LATEST) });
  if (response.status === 401) return location.reload();
  if (response.status === 404) return location.replace(`${root}/routines`); // as its Remove button does
  if (!response.ok) throw new Error(`The server answered ${response.status}.`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  setServerTime(page);
  following(() => {
    for (const id of ["nav", "main"]) merge(document.getElementById(id), page.getElementById(id));
    document.dispatchEvent(new CustomEvent("redrawn", { detail: page })); // the chat keeps its own log
    for (const each of finished) each.remove();
    for (const id of streaming.keys()) place(id);
  });
  showTimes();
}

export async function refresh() {
  isWanted = true;
  if (isFetching || !isLive) return;
  isFetching = true;
  clearTimeout(timer);
  while (isWanted) {
    isWanted = false;
    await redraw().then(() => showConnected(true), () => showConnected(false));
    await new Promise((resolve) => setTimeout(resolve, SOONEST));
  }
  isFetching = false;
  timer = setTimeout(refresh, LATEST);
}

// In a chat, stay at the end while it grows, unless the reader has scrolled away.
export function following(change) {
  const page = document.documentElement;
  const isAtEnd = page.scrollHeight - page.scrollTop - page.clientHeight < 120;
  change();
  if (isAtEnd && document.getElementById("composer")) page.scrollTop = page.scrollHeight;
}

function showConnected(isConnected) {
  document.getElementById("offline").hidden = isConnected;
}

// Text can come before the page shows that its tick has begun, and after it shows the whole message.
function place(id) {
  const text = streaming.get(id);
  if (document.getElementById(id)) text?.remove();
  else if (text && !text.isConnected && !("finished" in text.dataset)) document.getElementById("streaming")?.append(text);
}

function stream(id, text) {
  if (!streaming.has(id)) streaming.set(id, element("p", "plain streaming"));
  following(() => {
    streaming.get(id)?.append(text);
    place(id);
  });
}

function withdraw(id) {
  streaming.get(id)?.remove();
  streaming.set(id, null);
}

function hear(event) {
  const id = event.message_id;
  if (event.type === "text_delta") return stream(id, event.text);
  if (event.type.endsWith("_delta")) return;
  if (event.type === "model_call_started" && event.purpose !== "chat") withdraw(id);
  if (event.type === "model_call_ended" && event.error) streaming.get(id)?.setAttribute("data-finished", "");
  if (["turn_ended", "tick_ended", "events_lost"].includes(event.type)) {
    for (const each of streaming.values()) each?.setAttribute("data-finished", "");
    streaming.clear();
  }
  refresh();
}

// A browser allows six connections to a server, so tabs that are out of sight hold none.
function connect() {
  source?.close();
  if (document.hidden) return;
  source = new EventSource(`${root}/api/v1/events?${document.body.dataset.events}&after=${lastId}`);
  source.onopen = refresh;
  source.onmessage = (message) => {
    lastId = message.lastEventId;
    hear(JSON.parse(message.data));
  };
  source.onerror = () => {
    refresh();
    if (source.readyState === EventSource.CLOSED) setTimeout(connect, 5000);
  };
}

if (isLive) {
  document.addEventListener("visibilitychange", connect);
  addEventListener("online", connect);
  connect();
  timer = setTimeout(refresh, LATEST);
}
