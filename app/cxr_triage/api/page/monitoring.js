// The monitoring page. The service draws the figures, and this asks for those that were chosen.

import { download, request } from "./api.js";
import { signIn } from "./session.js";
import { $, say } from "./text.js";

const REFRESH_MS = 60_000;

const form = $("selection");
// The markup comes from the service's own template, which escapes every name.
const policy = globalThis.trustedTypes?.createPolicy("figures", { createHTML: (html) => html });

let turn = 0; // An answer that comes after a later choice is dropped.
let shown = "";

const query = () => new URLSearchParams([...new FormData(form)].filter(([, value]) => value));

function show(view) {
  offer(form.elements.station, view.stations);
  offer(form.elements.model, view.models);
  if (view.html === shown) return;
  shown = view.html;
  const wasOpen = $("view").querySelector("details")?.open;
  $("view").innerHTML = policy?.createHTML(shown) ?? shown;
  $("view").querySelector("details")?.toggleAttribute("open", Boolean(wasOpen));
}

// Choices are only ever added, since a view of one station names no other.
function offer(select, names) {
  const known = new Set([...select.options].map((option) => option.value));
  select.append(...names.filter((name) => !known.has(name)).map((name) => new Option(name, name)));
}

async function attempt(action) {
  try {
    await action();
    say("offline", "");
  } catch (error) {
    if ($("offline")) say("offline", error.message); // A locked page has nowhere to say it.
  }
}

async function refresh() {
  const mine = ++turn;
  const view = await request(`monitoring/view?${query()}`);
  if (mine === turn) show(view);
}

async function acceptBaseline(station) {
  const question = `Take ${station}'s films as they are now for normal? Its next 500 films will raise no alarm.`;
  if (!confirm(question)) return;
  await request("v1/monitoring/baseline", { method: "POST", json: { station } });
  await refresh();
}

form.onchange = () => form.checkValidity() && attempt(refresh);
form.onsubmit = (event) => event.preventDefault();
$("report").onclick = () => attempt(() => download(`v1/monitoring/report.html?${query()}`, "monitoring.html"));
$("csv").onclick = () => attempt(() => download(`v1/monitoring/report.csv?${query()}`, "monitoring.csv"));
$("view").onclick = ({ target }) => target.dataset.station && attempt(() => acceptBaseline(target.dataset.station));

show(await signIn(`monitoring/view?${query()}`));
say("offline", "");
setInterval(() => $("view") && !document.hidden && attempt(refresh), REFRESH_MS);
