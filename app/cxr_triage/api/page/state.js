// The page's one state. Actions replace parts of it through `update`, and the page is drawn from it alone.
//
// `open.phase` says what is on the screen, and whether it may be marked:
//
//   closed    Nothing is open. `text` may say why.
//   loading   A study is on its way, and the last patient is already off the screen. `id` may not be known yet.
//   failed    It did not come. `text` says why, and it is asked for again.
//   settling  It has just appeared, so a key or click that comes now was meant for another study.
//   ready     It has been seen. This is the only phase in which it can be marked.
//   changed   It changed while it was open, and the reader has yet to confirm having seen that.
//   saving    Its mark is on the way to the service.
//   trial     A dropped file is shown. It is no study, and cannot be marked.
//
// `open.visit` stays the same through the phases of one opening. An answer for an earlier visit is dropped.

const KEPT = "worklist";

export const PAGE_SIZE = 100;
export const FIRST_QUERY = { status: "unread", priority: null, search: "", offset: 0 };

/** What this tab showed before it was reloaded. */
export const kept = JSON.parse(sessionStorage.getItem(KEPT)) ?? {};

export const state = {
  /** What the service says of itself and this reader's key. It is null before sign-in and after Lock. */
  setup: null,
  /** What the reader has asked the list to show. */
  query: kept.query ?? FIRST_QUERY,
  /** The last `page` that came and the `query` that it answers. An `error` means that it is stale. */
  list: { query: null, page: null, error: null },
  open: { phase: "closed", visit: Symbol() },
  /** Which of the open study's films is shown, and which of that film's maps. Null is the likeliest map. */
  shown: { film: 0, map: null },
  /** The marks that this tab saved, oldest first, each with the revision that undoing it must still find. */
  saved: kept.saved ?? [],
  /** What came of the last action: its `text`, whether it `failed` or is only `passing`, and any `cause`. */
  notice: null,
  /** The dropped files, while they take the worklist's place. */
  trials: null,
  /** Monitoring's drift alarms. */
  alarms: [],
};

const views = [];

/** Have `draw` called with the state after each change. */
export function subscribe(draw) {
  views.push(draw);
}

/** Replace parts of the state, and draw the page. */
export function update(changes) {
  Object.assign(state, changes);
  if (!state.setup) return;
  sessionStorage.setItem(KEPT, JSON.stringify({ query: state.query, saved: state.saved, id: state.open.id }));
  for (const draw of views) draw(state);
}

/** Put something else on the screen, and give the new visit. */
export function begin(open) {
  const visit = Symbol();
  update({ open: { ...open, visit }, shown: { film: 0, map: null }, notice: state.notice?.passing ? null : state.notice });
  return visit;
}

/** Move a visit on, unless the reader has gone elsewhere since. Say whether it is still the current one. */
export function advance(visit, changes) {
  if (state.open.visit !== visit) return false;
  update({ open: { ...state.open, ...changes } });
  return true;
}

/** Say what was done. */
export function inform(text) {
  update({ notice: { text } });
}

/** Say why a key or click did nothing. This goes when something else is opened. */
export function remark(text, failed = false) {
  update({ notice: { text, failed, passing: true } });
}

/** Say what failed. This stays until the next notice, though its cause goes once the service is back. */
export function complain(text, error) {
  update({ notice: { text, failed: true, cause: error?.message } });
}

/** Give the study or dropped file that is on the screen, if any. */
export function subject() {
  return state.open.study ?? state.open.trial;
}

/** Give the studies of the list, unless they answer an earlier query. */
export function listed() {
  return state.list.query === state.query ? state.list.page.studies : [];
}
