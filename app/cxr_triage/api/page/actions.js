// What a reader can do with the worklist. Each action asks the service, and changes nothing but the state.

import { request } from "./api.js";
import { PAGE_SIZE, advance, begin, complain, inform, listed, remark, state, update } from "./state.js";
import { personName, readBy } from "./text.js";

const SETTLE_MS = 700;
// A reader who has walked away must not keep a sick patient from the others.
const IDLE_MS = 5 * 60_000;
const MOST_UNDOS = 50;

const OPINIONS = { true: "agreed", false: "disagreed", null: "no opinion" };
const NOT_READY = {
  loading: "Not marked: the study was still loading.",
  settling: "Not marked: the study had only just opened.",
  changed: "Not marked: the study has changed. Look at it, then confirm that you have.",
};

// Requests of one kind go one at a time, so that the service sees them in the reader's order.
const inOrder = { marks: oneAtATime(), presence: oneAtATime() };
let lastInput = Date.now();
let lastListing = 0;
let settling;

for (const type of ["keydown", "pointermove", "pointerdown", "wheel"]) {
  addEventListener(type, () => (lastInput = Date.now()), { passive: true });
}

// ---- The list

/** Change the filters, and give the page that answers them. */
export function ask(changes) {
  update({ query: { ...state.query, offset: 0, ...changes }, trials: null });
  return refresh();
}

/** Fetch the list again. Give the page, or null if it did not come. */
export async function refresh() {
  const query = state.query;
  const listing = ++lastListing;
  try {
    const page = await request(`v1/worklist?${parameters(query)}`);
    if (listing !== lastListing) return page;
    if (query.offset && !page.studies.length) return await ask({});
    update({ list: { query, page, error: null }, notice: state.notice && { ...state.notice, cause: undefined } });
    return page;
  } catch (error) {
    if (listing === lastListing) update({ list: { ...state.list, error: error.message } });
    return null;
  }
}

// A search looks past the filters, or it would miss a patient who has been read.
function parameters({ status, priority, search, offset }) {
  const words = search.replace(/[\s\p{Cc}]+/gu, " ").trim();
  const filters = words ? { status: "all", search: words } : { status, ...(priority && { priority }) };
  return new URLSearchParams({ ...filters, limit: PAGE_SIZE, offset });
}

/** Open the best match of the search. The list on the screen may be older, since a scanner presses Enter at once. */
export async function openMatch() {
  const search = state.query.search.trim();
  if (!search) return;
  const visit = begin({ phase: "loading" });
  const page = await ask({});
  if (state.open.visit !== visit) return;
  if (!page) close("The search could not be made, so the patient may well be here. Try again.");
  else if (!page.studies.length) close("No study was found.");
  // A part of an identifier is another patient's: P-1006 must not open for P-100.
  else if (/\d/.test(search) && !page.exact) close("No study matches exactly. The list shows those that match in part.");
  else await open(page.studies[0].id);
}

// ---- Opening

/** Open this study, whoever else has it. */
export async function open(id) {
  const visit = begin({ phase: "loading", id });
  reportPresence();
  await load(visit);
}

/** Take whatever is open off the screen. `text` may say why. */
export function close(text) {
  begin({ phase: "closed", text });
  reportPresence();
}

/** Open the most urgent unread study that nobody else has, whatever the list shows. */
export function openNext() {
  return claim({});
}

/** Open the next (1) or previous (-1) study of the list that nobody else has. */
export function step(direction) {
  const { status, priority, search } = state.query;
  const place = listed().findIndex((study) => study.id === state.open.id);
  if (place < 0 && !search && !priority && status === "unread") return openNext();
  const ahead = place < 0 || direction > 0 ? listed().slice(place + 1) : listed().slice(0, place).reverse();
  const candidates = ahead.filter((study) => !study.open_by.length).map((study) => study.id);
  if (candidates.length) return claim({ candidates, unread_only: !search && status === "unread" });
  return remark(ahead.length ? "The other studies that way are open with other readers." : "The list ends here.");
}

// The service chooses, since two readers who press J together see the same list.
async function claim(choice) {
  const visit = begin({ phase: "loading", id: choice.candidates?.[0] });
  try {
    const send = () => state.open.visit === visit && request("page/next", { method: "POST", json: choice });
    const { study_id: id, all_taken: taken } = await inOrder.presence(send);
    if (id && advance(visit, { id })) await load(visit);
    else if (state.open.visit === visit) close(taken ? "The studies that are left are open with other readers." : "No study is waiting.");
  } catch (error) {
    advance(visit, { phase: "failed", id: undefined, text: `The next study could not be opened. ${error.message}`, choice });
  }
}

async function load(visit) {
  const { id, earlier } = state.open;
  try {
    const study = await request(`v1/worklist/${id}`);
    await decoded(study.films[0]?.picture);
    if (state.open.visit !== visit) return;
    if (earlier && !study.read_at) showChange(earlier, study);
    else settle(visit, { study });
    if (earlier && study.read_at && !earlier.read_at) inform(`${readBy(study)}, while you had it open.`);
  } catch (error) {
    if (error.status === 404) advance(visit, { phase: "closed", id: undefined, text: error.message });
    else advance(visit, { phase: "failed", text: `The study could not be opened. ${error.message}` });
  }
}

// A new film is the one to show, even if an older one still sets the priority.
function showChange(earlier, study) {
  const isNew = (film) => film.status !== "excluded" && !earlier.films.some(({ picture }) => picture === film.picture);
  update({ open: { ...state.open, phase: "changed", study }, shown: { film: Math.max(0, study.films.findIndex(isNew)), map: null } });
}

// The wait before a mark must run while the film is on the screen, not while it is being decoded.
async function decoded(picture) {
  if (picture) await Object.assign(new Image(), { src: picture }).decode().catch(() => {});
}

function settle(visit, changes = {}) {
  if (!advance(visit, { ...changes, phase: "settling" })) return;
  clearTimeout(settling);
  settling = setTimeout(() => state.open.phase === "settling" && advance(visit, { phase: "ready" }), SETTLE_MS);
}

function reopen() {
  return load(begin({ phase: "loading", id: state.open.id, earlier: state.open.study }));
}

/** Confirm that the reader has seen how the open study changed. */
export function confirmChange() {
  if (state.open.phase !== "changed") return;
  settle(state.open.visit);
  update({ notice: null });
}

// ---- Keeping the open study true

/** Notice what has happened to the open study, or try again to open one that did not come. */
export async function watch() {
  const { phase, visit, id, choice } = state.open;
  if (phase === "failed") return id ? load(visit) : claim(choice);
  const now = await reportPresence();
  const { study } = state.open;
  if (now === undefined || !study || state.open.visit !== visit || state.open.phase === "saving") return;
  if (!now || now.revision > study.revision || now.patient_conflict > study.patient_conflict) await reopen();
  else if (now.revision === study.revision) advance(visit, { study: { ...study, ...now } });
}

// This gives the open study as it is now: null if there is none, and undefined if the service did not say.
function reportPresence() {
  const send = () => {
    if (state.open.phase === "loading" && !state.open.id) return undefined;
    const json = { study_id: state.open.id ?? null, active: Date.now() - lastInput < IDLE_MS };
    return request("page/presence", { method: "PUT", json });
  };
  return inOrder.presence(send).catch((error) => (error.status === 404 ? null : undefined));
}

/** Let the other readers have the open study, even as the tab closes. */
export function leave() {
  if (state.open.id) request("page/presence", { method: "PUT", json: { study_id: null }, keepalive: true }).catch(() => {});
}

// ---- Marking

/** Say whether `seen`, which was open when the reader began to act, may be marked now. If not, say why. */
export function mayMark(seen) {
  const { phase, visit } = state.open;
  if (phase === "ready" && seen.phase === "ready" && seen.visit === visit) return true;
  const reason = NOT_READY[phase] ?? NOT_READY[seen.phase] ?? (seen.study && seen.visit !== visit && "Not marked: the study was no longer open.");
  if (reason) remark(reason, true);
  // Each early try starts the wait again, so that a run of keys or clicks never gets through.
  if (phase === "settling") settle(visit);
  return false;
}

/** Mark the study read, open the most urgent one, and give the saved mark. `findings` is what the reader says was there. */
export async function markRead(seen, agrees, findings) {
  if (!mayMark(seen)) return;
  const { study, visit } = state.open;
  const name = personName(study.patient_name);
  if (study.read_at) return remark(`Not marked. ${readBy(study)}.`, true);
  const json = { agrees, findings, revision: study.revision };
  const { query } = state;
  const mark = await save(`The mark for ${name} was not saved.`, async () => {
    const { id, revision } = await request(`v1/worklist/${study.id}/reading`, { method: "PUT", json });
    update({ saved: [...state.saved, { id, revision }].slice(-MOST_UNDOS) });
    inform(`Marked read, ${OPINIONS[agrees]}: ${name}`);
    return { id, revision };
  });
  if (!mark) return;
  if (state.open.visit === visit) {
    // The search that found this study, or a later page, would hide the study that opens next.
    if (state.query === query && (query.search || query.offset)) update({ query: { ...query, search: "", offset: 0 } });
    openNext();
  }
  refresh();
  return mark;
}

/** Put the open study back among the unread. */
export async function markUnread(seen) {
  if (!state.open.study?.read_at || !mayMark(seen)) return;
  const { study, visit } = state.open;
  const saved = await save(`${personName(study.patient_name)} was not marked unread.`, () => unmark(study));
  if (saved && state.open.visit === visit) await open(study.id);
  await refresh();
}

/** Take back this tab's last mark, unless somebody or something has changed that study since. */
export function undo() {
  return inOrder.marks(async () => {
    const mark = state.saved.at(-1);
    if (!mark) return remark("There is no mark to undo.");
    try {
      await unmark(mark);
    } catch (error) {
      if (![404, 409].includes(error.status)) return complain("The mark was not undone.", error);
      forget(mark.id);
      complain("The mark was not undone, because that study has changed since.");
    }
    open(mark.id);
    refresh();
  });
}

/** Undo the marks that turned out to be typing. Each is a promise of what `markRead` gave. */
export async function takeBack(outcomes) {
  const marks = (await Promise.all(outcomes)).filter(Boolean);
  if (!marks.length) return;
  try {
    const studies = await inOrder.marks(() => Promise.all(marks.map(unmark)));
    inform(`That was typing, so unread again: ${studies.map((study) => personName(study.patient_name)).join("; ")}`);
  } catch (error) {
    complain("Typing marked a study read, and that could not be taken back. Press Undo.", error);
  }
  refresh();
}

async function unmark({ id, revision }) {
  const study = await request(`v1/worklist/${id}/reading?revision=${revision}`, { method: "DELETE" });
  forget(id);
  inform(`Marked unread: ${personName(study.patient_name)}`);
  return study;
}

function forget(id) {
  update({ saved: state.saved.filter((mark) => mark.id !== id) });
}

// This gives what `write` gave, or null if it failed.
async function save(failure, write) {
  const { visit } = state.open;
  advance(visit, { phase: "saving" });
  try {
    return await inOrder.marks(write);
  } catch (error) {
    const outdated = [404, 409].includes(error.status);
    if (outdated && state.open.visit === visit) await reopen();
    else settle(visit);
    if (outdated) complain(`${failure} ${error.message}`);
    else complain(failure, error);
    return null;
  }
}

function oneAtATime() {
  let last = Promise.resolve();
  return (task) => {
    const result = last.then(task);
    last = result.catch(() => {});
    return result;
  };
}
