// The messages that the server is not yet known to have. They are sent one at a time and in order.
// Each is kept in the browser's storage under its key, so that sending it again cannot double it.
//
// A message's state is `queued`, `failed` (it is tried again), `held` (until Retry is pressed),
// `refused` (the server will not take it) or `sent` (until the page shows it).

import { root, toast } from "./common.js";

const PATIENCE = 10_000, PATIENCE_PER_IMAGE = 30_000, LONGEST_PAUSE = 15_000;
const STALE_AFTER = 600_000; // then the writer may no longer want it sent

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// Store a value, or remove it. Storage is shared by the tabs, so each message has an entry of its own.
export function keep(name, value) {
  try {
    if (value) localStorage.setItem(name, JSON.stringify(value));
    else localStorage.removeItem(name);
  } catch {
    toast("This browser's storage is full, so what is unsent would not survive a reload.");
  }
}

export class Outbox {
  #path; #scope; #prefix; #onChange; #current; #timer; #failures = 0;

  constructor(conversation, scope, onChange) {
    this.#path = `${root}/api/v1/conversations/${encodeURIComponent(conversation)}/messages`;
    this.#scope = scope || undefined;
    this.#prefix = `unsent ${this.#path} `;
    this.#onChange = onChange;
    this.messages = Object.keys(localStorage)
      .filter((name) => name.startsWith(this.#prefix))
      .map((name) => JSON.parse(localStorage.getItem(name)))
      .sort((a, b) => a.written - b.written);
  }

  add(text, images) {
    const written = Math.max(Date.now(), (this.messages.at(-1)?.written ?? 0) + 1);
    const message = { key: newKey(), text, images, written };
    this.messages.push(message);
    this.retry(message);
  }

  retry(message) {
    this.#set(message, { state: "queued", asked: Date.now() });
    this.flush();
  }

  remove(message) {
    this.messages = this.messages.filter((each) => each !== message);
    keep(this.#prefix + message.key, null);
    this.#onChange();
  }

  // Return whether the message waits for an earlier one that has failed.
  isBehind(message) {
    const [first] = this.#due();
    return first !== message && first?.state === "failed";
  }

  // Drop the messages that the page shows as stored. Their requests need not be awaited.
  confirm(keys) {
    for (const message of this.messages.filter(({ key }) => keys.includes(key))) {
      this.remove(message);
      if (this.#current?.message === message) this.#current.request.abort();
    }
  }

  // Cancel the running turn. It is tried once, since later it might end another turn.
  async cancel() {
    for (const message of this.#due()) {
      if (message !== this.#current?.message) this.#set(message, { state: "held" });
    }
    const { message, done } = this.#current ?? {};
    await Promise.race([done, new Promise((resolve) => setTimeout(resolve, 400))]);
    if (this.#due().includes(message)) this.#set(message, { state: "held" });
    const { state, error } = await this.#post({ key: newKey(), text: "/cancel", images: [] });
    if (state !== "sent") throw new Error(`It may not be cancelled. ${error}`);
  }

  async flush() {
    if (this.#current) return;
    clearTimeout(this.#timer);
    for (const each of this.#due()) {
      if (Date.now() - each.asked > STALE_AFTER) this.#set(each, { state: "held" });
    }
    const [message] = this.#due();
    if (!message) return;
    const request = new AbortController(), done = this.#post(message, request.signal);
    this.#current = { message, request, done };
    const result = await done;
    this.#current = null;
    const isDue = this.#due().includes(message), hasFailed = result.state === "failed";
    if (isDue || (!hasFailed && this.messages.includes(message))) this.#set(message, result);
    if (isDue && hasFailed) {
      this.#timer = setTimeout(() => this.flush(), Math.min(1000 * 2 ** this.#failures++, LONGEST_PAUSE));
    } else {
      this.#failures = 0;
      this.flush();
    }
  }

  #due() {
    return this.messages.filter(({ state }) => state === "queued" || state === "failed");
  }

  #set(message, changes) {
    Object.assign(message, changes);
    keep(this.#prefix + message.key, message.state === "sent" ? null : message);
    this.#onChange(message);
  }

  // Return the state that one attempt leaves the message in, and the error if there is one.
  async #post({ key, text, images }, signal) {
    const timeout = AbortSignal.timeout(PATIENCE + PATIENCE_PER_IMAGE * images.length);
    const body = JSON.stringify({ key, text: text.toWellFormed(), images, scope: this.#scope, deliver: false });
    if (new Blob([body]).size > 2 ** 20) return { state: "refused", error: "It is over the limit of 1 MB." };
    let response, answer;
    try {
      response = await fetch(this.#path, {
        method: "POST",
        headers: { "content-type": "application/json" },
        body,
        signal: AbortSignal.any(signal ? [signal, timeout] : [timeout]),
      });
      answer = await response.json(); // a Wi-Fi login page answers 200 too, but not with JSON
    } catch {
      return { state: "failed", error: "The server cannot be reached." };
    }
    if (response.ok) return { state: "sent" };
    const mayPass = response.status >= 500 || [401, 408, 429].includes(response.status);
    const error = response.status === 401 ? "You are logged out." : answer.error;
    return { state: mayPass ? "failed" : "refused", error: error ?? `The server answered ${response.status}.` };
  }
}
