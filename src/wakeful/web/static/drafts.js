// Keeps what is typed into a form with `data-draft` and an id, through a reload or a new login.
// The tab's storage holds it until it is sent. The history entry holds it for going Back.

const keyOf = (form) => `wakeful draft ${location.pathname} ${form.id}`;

function loadedWith(field) {
  return field.options ? [...field.options].find((each) => each.defaultSelected)?.value ?? "" : field.defaultValue;
}

// Returns the text of each field that the person has changed, by name.
export function typedInto(form) {
  const isChanged = (field) => field.type === "radio" ? field.checked && !field.defaultChecked : field.value !== loadedWith(field);
  return Object.fromEntries([...form.querySelectorAll("[name]")].filter(isChanged).map((field) => [field.name, field.value]));
}

export function forgetDraft(form, { keepForBack = false } = {}) {
  sessionStorage.removeItem(keyOf(form));
  if (!keepForBack) history.replaceState({ ...history.state, [keyOf(form)]: null }, "");
}

document.addEventListener("input", ({ target: { form } }) => {
  if (!form || !("draft" in form.dataset)) return;
  const typed = typedInto(form);
  sessionStorage.setItem(keyOf(form), JSON.stringify(typed));
});

// Browsers limit how often the history may be written, so this waits until a field is left.
for (const type of ["change", "submit"]) {
  document.addEventListener(type, ({ target }) => {
    const form = target.form ?? target;
    if ("draft" in form.dataset) history.replaceState({ ...history.state, [keyOf(form)]: typedInto(form) }, "");
  }, true);
}

for (const form of document.querySelectorAll("form[data-draft]")) {
  const typed = JSON.parse(sessionStorage.getItem(keyOf(form))) ?? history.state?.[keyOf(form)] ?? {};
  for (const [name, text] of Object.entries(typed)) {
    const field = form.elements[name];
    if (field) field.value = text;
    field?.closest?.("details")?.setAttribute("open", "");
  }
}
