// The form for a new routine. The server checks it, and previews it while it is being filled in.

import { api, clockTime, element, press, root } from "./common.js";

const form = document.getElementById("create");
const preview = document.getElementById("preview");
let timer, newest = 0;

function showFields() {
  for (const group of form.querySelectorAll("[data-kinds]")) {
    group.hidden = group.disabled = !group.dataset.kinds.split(" ").includes(form.elements.kind.value);
  }
}

function options() {
  const given = {};
  for (const [name, value] of new FormData(form)) {
    const text = value.trim(), field = form.elements[name];
    if (!text) continue;
    given[name] = field.type === "number" ? Number(text)
      : field.dataset?.lines === "" ? text.split(/\s*\n\s*/) : text;
  }
  return given;
}

function describe({ routine, notes, replaces, rehearsal }) {
  const times = rehearsal.ticks.slice(0, 8).map((at) => element("li", "", clockTime(at, routine.tz)));
  const more = rehearsal.ticks.length - times.length;
  if (replaces) notes = [`${routine.name} exists. Creating it again replaces its settings.`, ...notes];
  return [
    element("p", "", element("b", "line", routine.name), routine.schedule),
    times.length ? element("ol", "times", ...times)
      : element("p", "", `It first fires on ${clockTime(routine.next_at, routine.tz)}.`),
    element("small", "", more ? `And ${more} more in the next 7 days. ` : "",
      `Times are in ${routine.tz}. The agent is ${routine.agent}.`),
    element("details", "soft", element("summary", "", element("small", "", "What this assumes")),
      element("small", "", rehearsal.assumptions.join(" "))),
    ...notes.map((note) => element("p", "banner warn", note)),
  ];
}

async function showPreview() {
  const mine = ++newest;
  let shown = [element("p", "soft", "Fill in what it should do and when, and its fire times appear here.")];
  if (!form.querySelector(":invalid")) {
    shown = await api("POST", "/preview?for=7d", options())
      .then(describe, (error) => [element("p", "banner bad", error.message)]);
  }
  if (mine === newest) preview.replaceChildren(...shown);
}

form.addEventListener("input", () => {
  showFields();
  clearTimeout(timer);
  timer = setTimeout(showPreview, 250);
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  press(form.querySelector("button"), async () => {
    const { name } = await api("POST", "/routines", options());
    location.assign(`${root}/routines/${encodeURIComponent(name)}`);
  });
});

showFields();
showPreview();
