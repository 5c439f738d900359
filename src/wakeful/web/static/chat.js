// Sending a message. What the agent says comes with the page; a command's answer is not stored.

import { api, element } from "./common.js";
import { following, refresh } from "./live.js";

const form = document.getElementById("composer");
const field = form.elements.text;
const notes = document.getElementById("notes");

function note(tone, ...parts) {
  following(() => notes.append(element("div", `said note ${tone}`, ...parts)));
}

async function send(text) {
  const scope = form.dataset.scope || undefined;
  const { reply } = await api("POST", form.dataset.path, { text, scope, wait: true });
  if (reply !== null) note("", element("code", "soft", text), element("pre", "", reply));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = field.value.trim();
  if (!text) return;
  field.value = "";
  if (!text.startsWith("/")) notes.replaceChildren();
  send(text).catch((error) => {
    field.value ||= text;
    note("bad", error.message);
  }).finally(refresh);
  setTimeout(refresh, 150); // by then it is stored, even if it has to wait for its turn
});

field.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
});

scrollTo(0, document.documentElement.scrollHeight);
