// Requests to the service. The key lasts as long as the tab.

import { $ } from "./text.js";

let clockSkew = 0;

export const serverNow = () => Date.now() + clockSkew;

export async function request(path, { method = "GET", json, body } = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { ...(key && { Authorization: `Bearer ${key}` }), ...(json && { "Content-Type": "application/json" }) };
  const response = await fetch(path, {
    method,
    headers,
    body: json ? JSON.stringify(json) : body,
    signal: AbortSignal.timeout(body ? 120_000 : 10_000),
  }).catch(() => Promise.reject(new Error("The service cannot be reached.")));
  if (response.status === 401 && key === sessionStorage.getItem("key")) askForKey(key);
  clockSkew = Date.parse(response.headers.get("date")) - Date.now() || 0;
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({ detail: `The service answered ${response.status}.` }));
  throw Object.assign(new Error(problem.detail), { code: problem.code });
}

function askForKey(refused) {
  sessionStorage.removeItem("key");
  if ($("gate").open) $("wrong-key").hidden &&= !refused;
  else if (refused) location.reload(); // The key was withdrawn: nothing may stay on the screen.
  else $("gate").showModal();
}

export function handleKeys(onKey) {
  $("lock").hidden = !sessionStorage.getItem("key");
  $("lock").onclick = () => {
    sessionStorage.removeItem("key");
    location.reload();
  };
  $("sign-in").onsubmit = async (event) => {
    event.preventDefault();
    sessionStorage.setItem("key", $("key").value.trim());
    $("key").value = "";
    await onKey();
    if (!sessionStorage.getItem("key")) return;
    $("lock").hidden = false;
    $("gate").close();
  };
}
