// The chat's composer, and the messages that are not stored yet. The server draws all the others.

import { element, press, root, toast } from "./common.js";
import { following, refresh } from "./live.js";
import { MOST_IMAGES, readImage, thumbnail } from "./chat_images.js";
import { update } from "./chat_log.js";
import { Outbox, keep } from "./chat_outbox.js";

const form = document.getElementById("composer");
const { text: field, files, attach } = form.elements;
const { conversation, scope } = form.dataset;
const draftName = `draft ${root} ${conversation}`;
const draft = JSON.parse(localStorage.getItem(draftName)) ?? { text: "", images: [] };
const outbox = new Outbox(conversation, scope, (message) => {
  following(showUnsent);
  if (message && message.state !== "queued") refresh();
});
const rows = new WeakMap(); // of the unsent messages
let reading = Promise.resolve(), commandTimer;

function button(label, action, className = "bare") {
  const made = element("button", className, ...[label].flat());
  made.type = "button";
  made.addEventListener("click", () => {
    action();
    field.focus({ preventScroll: true });
  });
  return made;
}

// The draft

function saveDraft() {
  draft.text = field.value;
  keep(draftName, draft.text || draft.images.length ? draft : null);
}

function setImages(images) {
  draft.images = images;
  saveDraft();
  document.getElementById("attached").replaceChildren(...images.map((image, at) => {
    const remove = button([thumbnail(image), "×"], () => setImages(draft.images.toSpliced(at, 1)), "");
    remove.ariaLabel = `Remove image ${at + 1}`;
    return remove;
  }));
}

function addImage(image) {
  if (draft.images.length < MOST_IMAGES) setImages([...draft.images, image]);
  else toast(`A message can have ${MOST_IMAGES} images.`);
}

// A file may be a promise of one.
function addFiles(chosen) {
  for (const file of chosen) {
    reading = reading.then(() => file).then(readImage).then(addImage).catch((error) => toast(error.message));
  }
}

function addText(text) {
  field.value = [text, field.value].filter(Boolean).join("\n\n");
  saveDraft();
  field.focus();
}

// Unsent messages

function statusOf(message) {
  const { state, error, text, images } = message;
  if (state === "sent") return ["Sent"];
  const discard = button("Discard", () => outbox.remove(message));
  if (state === "queued") return outbox.isBehind(message) ? ["Not sent yet. It follows the one above. ", discard] : ["Sending…"];
  if (state === "refused") {
    const edit = button("Edit", () => {
      addText(text);
      images.forEach(addImage);
      outbox.remove(message);
    });
    return [`Not sent. ${error} `, edit, " · ", discard];
  }
  const retry = button("Retry", () => outbox.retry(message));
  return [state === "failed" ? `Not sent yet. ${error} ` : "Not sent. ", retry, " · ", discard];
}

function showUnsent() {
  const list = document.getElementById("unsent");
  const wanted = outbox.messages.map((message) => {
    if (!rows.has(message)) {
      const bubble = element("div", "bubble", ...message.images.map(thumbnail), element("p", "plain", message.text));
      rows.set(message, list.appendChild(element("div", "turn", bubble, element("small", ""))));
    }
    const row = rows.get(message), { state, error } = message;
    const status = [state, error, outbox.isBehind(message)].join();
    if (row.dataset.status !== status) {
      Object.assign(row.dataset, { kind: "unsent", status });
      row.classList.toggle("bad", !["queued", "sent"].includes(state));
      row.lastChild.replaceChildren(...statusOf(message));
    }
    return row;
  });
  for (const row of [...list.children]) if (!wanted.includes(row)) row.remove();
}

function catchUp(page) {
  outbox.confirm(page.getElementById("said").dataset.keys.split(" "));
  clearTimeout(commandTimer); // no event announces a command's reply
  if (document.querySelector("#said [data-running]")) commandTimer = setTimeout(refresh, 1000);
}

const scrollToEnd = () => scrollTo(0, document.documentElement.scrollHeight);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  await reading;
  const text = field.value.replace(/^\s*\n/, "").trimEnd();
  if (!text && !draft.images.length) return;
  if (text.trim().toLowerCase() === "/cancel") outbox.cancel().catch((error) => toast(error.message)).then(refresh);
  else outbox.add(text, draft.images);
  field.value = "";
  setImages([]);
  scrollToEnd();
});

field.addEventListener("input", saveDraft);
field.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
});
field.addEventListener("paste", (event) => {
  // A spreadsheet copies its cells both as text and as a picture.
  if (!event.clipboardData.types.includes("text/plain")) addFiles(event.clipboardData.files);
});

attach.addEventListener("click", () => files.click());
files.addEventListener("change", () => {
  addFiles([...files.files]);
  files.value = "";
});
for (const type of ["dragover", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    addFiles(event.dataTransfer.files);
  });
}

document.addEventListener("click", ({ target }) => {
  if (target.id === "cancel") {
    press(target, () => outbox.cancel().finally(refresh));
    if (matchMedia("(pointer: fine)").matches) field.focus({ preventScroll: true });
  } else if (target.matches("#said [data-edit]")) {
    const line = target.closest(".turn");
    addText(line.querySelector("[data-text]").textContent);
    addFiles([...line.querySelectorAll("img")].map(({ src }) => fetch(src).then((answer) => answer.blob())));
  }
});

document.addEventListener("redrawn", ({ detail: page }) => {
  update(page);
  catchUp(page);
});
addEventListener("online", () => outbox.flush());

// The page's own sign of a lost connection is at its top, which is out of sight in a long chat.
const offline = document.getElementById("offline");
new MutationObserver(() => {
  const sign = document.getElementById("cut-off");
  if (sign.hidden === offline.hidden) return;
  following(() => (sign.hidden = offline.hidden));
  if (offline.hidden) outbox.flush();
}).observe(offline, { attributeFilter: ["hidden"] });

field.value ||= draft.text;
setImages(draft.images);
catchUp(document);
showUnsent();
outbox.flush();
history.scrollRestoration = "manual";
scrollToEnd();
