// What the reader can do, by mouse, by key and by dropping a file.

import { handleKeys, request } from "./api.js";
import { Queue } from "./queue.js";
import { $, personName, say } from "./text.js";
import { Viewer } from "./viewer.js";

const REFRESH_MS = 3000;

const viewer = new Viewer();
const queue = new Queue(open);
let turn = 0; // An answer that comes after a later choice is dropped.
let busy = false;
let lastRead = null;

async function open(id) {
  const mine = ++turn;
  queue.highlight(id);
  $("studies").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  try {
    const study = await request(`v1/worklist/${id}`);
    if (mine === turn) viewer.showStudy(study);
  } catch (error) {
    if (mine === turn) viewer.clear(error.message);
  }
}

function step(by) {
  const study = queue.neighbour(by);
  if (study) open(study.id);
}

// The list on the screen may be older than the search: a barcode scanner presses Enter at once.
async function openFirstMatch() {
  const mine = ++turn;
  queue.highlight(null);
  viewer.clear("Searching…");
  const [match] = await queue.refresh();
  if (mine !== turn) return;
  if (match) open(match.id);
  else viewer.clear("No study was found.");
}

// One at a time: the next study must be on the screen before it can be marked.
async function change(action) {
  if (busy) return;
  busy = true;
  try {
    await action();
  } catch (error) {
    say("message", error.message);
    if (error.code === "study_changed") await open(viewer.study.id);
  } finally {
    busy = false;
  }
}

function markRead(agrees) {
  const study = viewer.study;
  if (!study || study.read_at) return;
  change(async () => {
    await request(`v1/worklist/${study.id}/reading`, { method: "PUT", json: { agrees, revision: study.revision } });
    lastRead = study;
    say("message", `Marked read: ${personName(study.patient_name)}`);
    await queue.refresh();
    const next = queue.studies.find((other) => !other.read_at && other.id !== study.id);
    await (next ? open(next.id) : viewer.clear());
  });
}

function markUnread(study) {
  if (!study) return;
  change(async () => {
    await request(`v1/worklist/${study.id}/reading`, { method: "DELETE" });
    lastRead = null;
    say("message", `Marked unread: ${personName(study.patient_name)}`);
    await queue.refresh();
    await open(study.id);
  });
}

async function tryFilm(file) {
  if (!file) return;
  const mine = ++turn;
  queue.highlight(null);
  viewer.clear("Looking at the film…");
  try {
    const film = await request("page/try", { method: "POST", body: file });
    if (mine === turn) viewer.showTrial(file.name, film);
  } catch (error) {
    if (mine === turn) viewer.clear(error.message);
  }
}

async function keepFresh() {
  if (!$("gate").open) await queue.refresh();
  const shown = viewer.study;
  if (shown && !busy && queue.find(shown.id)?.revision > shown.revision) {
    say("message", "A new film has come for this study.");
    await open(shown.id);
  }
  setTimeout(keepFresh, REFRESH_MS);
}

const MOVES = {
  j: () => step(1),
  k: () => step(-1),
  arrowdown: () => step(1),
  arrowup: () => step(-1),
  "[": () => viewer.fade(-10),
  "]": () => viewer.fade(10),
};
const COMMANDS = {
  a: () => markRead(true),
  d: () => markRead(false),
  r: () => markRead(null),
  u: () => markUnread(viewer.study?.read_at && viewer.study),
  z: () => markUnread(lastRead),
  f: () => viewer.nextFilm(),
  o: () => viewer.toggleOverlay(),
  "/": () => $("search").focus(),
  ...Object.fromEntries([..."123456789"].map((digit, index) => [digit, () => viewer.explain(index)])),
};

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  const modified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (modified || $("gate").open || event.target === $("status")) return;
  if (event.target === $("search")) {
    if (key === "enter" || key === "escape") $("search").blur();
    if (key === "enter") openFirstMatch();
    return;
  }
  const action = MOVES[key] ?? (event.repeat ? null : COMMANDS[key]); // A held key must not empty the list.
  if (!action) return;
  event.preventDefault();
  action();
});

for (const [id, agrees] of Object.entries({ agree: true, disagree: false, read: null })) {
  $(id).onclick = (event) => event.detail > 1 || markRead(agrees);
}
$("unread").onclick = COMMANDS.u;
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  tryFilm($("file").files[0]);
  $("file").value = "";
};
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", () => document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  tryFilm(event.dataTransfer.files[0]);
});

handleKeys(() => queue.refresh());
keepFresh();
