// What every page needs: the API, a word to the user, and times in the reader's own terms.
// Text from the server is only ever put into `textContent`.

export const root = document.body.dataset.root;

export const api = (method, path, body) => request(method, `/api/v1${path}`, body);

// A body that is a string is JSON already.
export async function request(method, path, body) {
  let response;
  try {
    response = await fetch(root + path, {
      method,
      headers: { "content-type": "application/json" },
      body: typeof body === "string" ? body : body && JSON.stringify(body),
    });
  } catch {
    throw new Error("The server cannot be reached.");
  }
  if (response.status === 401) location.reload();
  if (response.status === 204) return null;
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `The server answered ${response.status}.`);
  return answer;
}

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

let toastTimer;

// The text stays until the next click or key. A brief one also goes by itself.
export function toast(text, { isBrief = false } = {}) {
  document.getElementById("toast").textContent = text;
  clearTimeout(toastTimer);
  if (isBrief) toastTimer = setTimeout(() => toast(""), 3000 + 50 * text.length);
}

for (const type of ["pointerdown", "keydown"]) document.addEventListener(type, () => toast(""));

// Do a button's work once at a time, and show why it failed. `disabled` would drop the focus.
export async function press(button, work) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  try {
    await work();
  } catch (error) {
    toast(error.message);
  } finally {
    button.ariaDisabled = null;
  }
}

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

function span(seconds, parts) {
  const first = UNITS.findIndex(([, size]) => seconds >= size || size === 1);
  return UNITS.slice(first, first + parts).map(([unit, size]) => {
    const count = Math.floor(seconds / size);
    seconds -= count * size;
    return count + unit;
  }).join(" ");
}

export function clockTime(iso, timeZone) {
  const style = { weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
  return new Date(iso).toLocaleString(undefined, { ...style, timeZone });
}

// The server's clock decides when a routine wakes, so countdowns follow it.
let skew = 0;

export function setServerTime(page) {
  skew = page.body.dataset.now * 1000 - Date.now();
}

export function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const left = (Date.parse(time.dateTime) - Date.now() - skew) / 1000;
    const text = time.dataset.as === "until"
      ? left > 0 ? `in ${span(Math.ceil(left), 2)}` : left > -5 ? "now" : `${span(-left, 1)} late`
      : left > -5 ? "just now" : `${span(-left, 1)} ago`;
    if (time.textContent !== text) time.textContent = text;
    time.title ||= clockTime(time.dateTime);
  }
}
