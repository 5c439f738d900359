// The form that creates or edits a routine. The server checks it, and draws its preview.

import { element, press, request, root } from "./common.js";
import { forgetDraft, typedInto } from "./drafts.js";

const form = document.getElementById("editor");
const preview = document.getElementById("preview");
const dialog = document.getElementById("confirm");
const editing = form.dataset.editing || null;
let timer, newest = 0;

const nodesOf = (html) => new DOMParser().parseFromString(html, "text/html").body.childNodes;

function showFields() {
  for (const group of form.querySelectorAll("[data-kinds]")) {
    group.hidden = !group.dataset.kinds.split(" ").includes(form.elements.kind.value);
  }
}

function submission() {
  const isShown = ([name]) => name !== "kind" && !form.elements[name].closest("[hidden]");
  const fields = Object.fromEntries(Object.entries(typedInto(form)).filter(isShown));
  return { kind: form.elements.kind.value, editing, fields };
}

function showError(error) {
  preview.replaceChildren(element("p", "banner bad", error.message));
}

async function showPreview() {
  const mine = ++newest, given = submission();
  if (!editing && given.kind !== "heartbeat" && !Object.keys(given.fields).length) {
    return preview.replaceChildren(element("p", "soft", "Say what it should do and when, and what that means appears here."));
  }
  try {
    const { html } = await request("POST", "/editor/preview", given);
    if (mine === newest) preview.replaceChildren(...nodesOf(html));
  } catch (error) {
    if (mine === newest) showError(error);
  }
}

function agreesTo(html) {
  dialog.replaceChildren(...nodesOf(html));
  dialog.returnValue = "";
  dialog.showModal();
  dialog.querySelector("[value=no]").focus(); // so that a second Enter changes nothing
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

async function save() {
  const given = submission();
  let answer = await request("POST", "/editor/save", given);
  while (answer.digest) { // it is asked again if the routine has changed meanwhile
    if (!await agreesTo(answer.html)) return;
    answer = await request("POST", "/editor/save", { ...given, confirmed: answer.digest });
  }
  forgetDraft(form, { keepForBack: !editing });
  location.assign(`${root}/routines/${encodeURIComponent(answer.name)}`);
}

function update() {
  showFields();
  clearTimeout(timer);
  timer = setTimeout(showPreview, 250);
}

form.addEventListener("input", update);
form.addEventListener("reset", () => {
  forgetDraft(form);
  setTimeout(update); // the fields are reset after this event
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  press(document.getElementById("save"), save);
});
addEventListener("pageshow", update);
showFields();
