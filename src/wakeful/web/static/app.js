// Buttons and forms that call the API, by what their `data-` attributes say.

import { api, press, root, setServerTime, showTimes, toast } from "./common.js";
import { forgetDraft } from "./drafts.js";
import { refresh } from "./live.js";

// Returns JSON text. A field that is empty or folded away is left out.
function bodyOf(form) {
  const pairs = [];
  for (const field of form.querySelectorAll("[name]")) {
    const isJson = "json" in field.dataset;
    if (field.closest("details:not([open])") || (isJson ? field.value === field.defaultValue : !field.value)) continue;
    const value = "list" in field.dataset ? field.value.split(/,\s+/) : field.value;
    pairs.push(`${JSON.stringify(field.name)}: ${isJson ? checkedJson(value) : JSON.stringify(value)}`);
  }
  return `{${pairs}}`;
}

// The text itself is sent, since parsing it would round large numbers.
function checkedJson(text) {
  let parsed;
  try {
    parsed = JSON.parse(text);
  } catch (error) {
    throw new Error(`That is not JSON: ${error.message}`);
  }
  if (parsed === null || typeof parsed !== "object" || Array.isArray(parsed)) throw new Error("The arguments must be a JSON object.");
  return text;
}

// `{id}` in a form's path stands for the value of the field with that id.
const filled = (path) => path.replace(/\{([\w-]+)\}/, (_, id) => encodeURIComponent(document.getElementById(id).value.trim()));

async function act({ call, ask, done, then }, body) {
  if (ask && !confirm(ask)) return;
  await api(...filled(call).split(" "), body);
  if (then) return location.assign(root + then);
  if (done) toast(done, { isBrief: true });
  refresh();
}

document.addEventListener("click", ({ target, detail: clicks }) => {
  const button = target.closest("button[data-call]");
  // By the second click of a double one, the next approval may have moved under the pointer.
  if (button && clicks < 2) press(button, () => act(button.dataset, button.dataset.body));
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.call) return;
  event.preventDefault();
  press(form.querySelector("button"), async () => {
    await act(form.dataset, bodyOf(form));
    form.reset();
    forgetDraft(form);
    form.closest("details")?.removeAttribute("open");
  });
});

document.addEventListener("keydown", (event) => {
  const field = document.querySelector("input[type=search]");
  if (event.key === "/" && field && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    field.select();
    field.focus();
  }
});

setServerTime(document);
showTimes();
setInterval(showTimes, 1000);
