// Asking for a key, and locking. The key lasts as long as the tab, or until any tab is locked.

import { request } from "./api.js";
import { $, element, say } from "./text.js";

const RETRY_MS = 3000;
const REFUSALS = { 401: "That key was not accepted.", 403: "That key has no role that may use this page." };

let lockedHere = false;

/**
 * Give the answer of `path` once the service accepts this tab. Until then, ask for a key or say what is wrong.
 * `onLock` is called just before the page is emptied.
 */
export async function signIn(path, onLock = () => {}) {
  const lock = () => lockTab(path, onLock);
  // Each lock leaves a new stamp for the other tabs. One that was asleep just then finds it on waking.
  const lockedElsewhere = () => sessionStorage.getItem("key") && sessionStorage.getItem("stamp") !== stamp();
  if (lockedElsewhere()) sessionStorage.clear();
  for (const type of ["storage", "pageshow", "visibilitychange"]) addEventListener(type, () => lockedElsewhere() && lock());
  addEventListener("unauthorized", lock);
  $("lock").hidden = !sessionStorage.getItem("key");
  $("lock").onclick = () => {
    lock();
    localStorage.setItem("stamp", `${Date.now()}`);
  };

  while (!lockedHere) {
    try {
      return await request(path);
    } catch (error) {
      if (error.status === 403) lockTab(path, onLock, error.message);
      if ($("offline")) say("offline", error.message);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
  return new Promise(() => {}); // The right key reloads the page.
}

const stamp = () => localStorage.getItem("stamp") ?? "";

// This waits for no answer, so patients leave the screen even while the service hangs.
function lockTab(path, onLock, reason = "") {
  if (lockedHere) return;
  lockedHere = true;
  onLock();
  sessionStorage.clear();
  document.title = "cxr-triage";
  document.body.className = "locked";
  document.body.replaceChildren(keyForm(path));
  say("wrong-key", reason);
  $("key").focus();
}

function keyForm(path) {
  const attributes = { id: "key", type: "password", pattern: "[ -~]+", autocomplete: "current-password", required: true };
  const form = element(
    "form",
    "",
    element("h1", "", Object.assign(element("img", ""), { src: "page/icon.svg", alt: "" }), "cxr-triage"),
    element("label", "", "API key", Object.assign(element("input", ""), attributes)),
    Object.assign(element("p", "alarm"), { id: "wrong-key", role: "alert" }),
    element("button", "primary", "Unlock"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    unlock(path, $("key").value.trim());
  };
  return Object.assign(element("main", "gate", form), { id: "gate" });
}

// A key is kept only after the service has accepted it.
async function unlock(path, key) {
  say("wrong-key", "");
  try {
    await request(path, { key });
  } catch (error) {
    say("wrong-key", REFUSALS[error.status] ?? `The key could not be checked. ${error.message}`);
    $("key").select();
    return;
  }
  sessionStorage.setItem("key", key);
  sessionStorage.setItem("stamp", stamp());
  location.reload();
}
