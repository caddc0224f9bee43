// Starting the page: what each key and button does, the banners, and the refresh.

import { close, confirmChange, leave, markRead, markUnread, open, openNext, refresh, step, takeBack, undo, watch } from "./actions.js";
import { request } from "./api.js";
import { listenToKeys, onPress } from "./keys.js";
import { searchFor, setUpQueue } from "./queue.js";
import { signIn } from "./session.js";
import { fade, pan, resetView, setUpStage, toggleOverlay, zoom } from "./stage.js";
import { kept, state, subscribe, update } from "./state.js";
import { dispute, nextFilm, setUpStudy, showMap } from "./study.js";
import { $, announce, count, say } from "./text.js";
import { setUpTrials, stepTrial } from "./trials.js";

const REFRESH_MS = 3000;
const DRIFT_MS = 60_000;
const PAN_PIXELS = 60;

const MOVES = {
  j: () => move(1),
  k: () => move(-1),
  arrowdown: () => move(1),
  arrowup: () => move(-1),
  n: readNext,
  escape: () => close(),
  f: nextFilm,
  o: toggleOverlay,
  "[": () => fade(-10),
  "]": () => fade(10),
  "+": () => zoom(1.5),
  "=": () => zoom(1.5),
  "-": () => zoom(1 / 1.5),
  0: resetView,
  "shift+arrowleft": () => pan(PAN_PIXELS, 0),
  "shift+arrowright": () => pan(-PAN_PIXELS, 0),
  "shift+arrowup": () => pan(0, PAN_PIXELS),
  "shift+arrowdown": () => pan(0, -PAN_PIXELS),
  "/": () => focusSearch().select(),
  ...Object.fromEntries([..."123456789"].map((digit, place) => [digit, () => showMap(place)])),
};
const MARKS = {
  a: (seen) => markRead(seen, true),
  d: (seen) => markRead(seen, false),
  r: (seen) => markRead(seen, null),
  w: dispute,
  u: markUnread,
  c: (seen) => seen.visit === state.open.visit && confirmChange(),
  z: undo,
};
const BUTTONS = { agree: "a", disagree: "d", read: "r", "disagree-with": "w", unread: "u", confirm: "c", undo: "z" };

function move(direction) {
  if (state.trials) stepTrial(direction);
  else step(direction);
}

function readNext() {
  update({ trials: null });
  openNext();
}

// On a small screen the open study covers the list, and the search box with it.
function focusSearch() {
  update({ trials: null });
  if (!$("search").offsetParent) close();
  $("search").focus();
  return $("search");
}

function search(text, entered) {
  if (entered) document.activeElement.blur();
  else focusSearch();
  searchFor(text, entered);
}

function drawMessages({ setup, list, alarms, notice, saved }) {
  const backlog = list.page?.undelivered;
  say("offline", list.error && `The list is out of date. ${list.error}`);
  say("undelivered", backlog?.failing && `Delivery is failing, with ${count(backlog.total, "result")} waiting.`);
  say("drift", alarms.length && `${alarms[0].message}${alarms.length > 1 ? ` Monitoring has ${count(alarms.length - 1, "more alarm")}.` : ""}`);
  $("shadow").hidden = !setup.shadow;
  announce("message", !notice?.failed && notice?.text);
  announce("failure", notice?.failed && [notice.text, notice.cause].filter(Boolean).join(" "));
  $("undo").hidden = !saved.length;
}

async function checkDrift() {
  const drift = await request("v1/monitoring/drift").catch(() => null);
  if (drift) update({ alarms: drift.alarms });
}

async function repeat(task, milliseconds) {
  while (state.setup) {
    await task();
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

state.setup = await signIn("page/setup", () => {
  leave();
  update({ setup: null, open: { phase: "closed" }, list: {}, trials: null, notice: null });
});
setUpQueue();
setUpStage();
setUpStudy();
setUpTrials();
subscribe(drawMessages);
listenToKeys({ moves: MOVES, marks: MARKS, search, takeBack });
for (const [id, key] of Object.entries(BUTTONS)) onPress(id, MARKS[key]);
$("start").onclick = $("next").onclick = readNext;
$("back").onclick = () => close();
addEventListener("pagehide", leave);

update({});
if (kept.id) open(kept.id);
repeat(refresh, REFRESH_MS);
repeat(watch, REFRESH_MS);
repeat(checkDrift, DRIFT_MS);
