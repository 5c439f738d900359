// Buttons and forms that call the API, by what their `data-` attributes say.

import { api, press, root, setServerTime, showTimes, toast } from "./common.js";
import { refresh } from "./live.js";

function bodyOf(form) {
  const body = {};
  for (const field of form.querySelectorAll("[name]")) {
    try {
      body[field.name] = "json" in field.dataset ? JSON.parse(field.value) : field.value;
    } catch (error) {
      throw new Error(`That is not JSON: ${error.message}`);
    }
  }
  return body;
}

async function act({ call, ask, done, then }, body) {
  if (ask && !confirm(ask)) return;
  await api(...call.split(" "), body);
  if (then) return location.assign(root + then);
  if (done) toast(done);
  refresh();
}

document.addEventListener("click", ({ target, detail: clicks }) => {
  const button = target.closest("button[data-call]");
  // By the second click of a double one, the next approval may have moved under the pointer.
  if (button && clicks < 2) press(button, () => act(button.dataset));
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.call) return;
  event.preventDefault();
  press(form.querySelector("button"), async () => {
    await act(form.dataset, bodyOf(form));
    form.reset();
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
