// Telling a shortcut from typing. A name, a barcode and a held key all send letters that are shortcuts too.
//
// Keys that come close together form a run. A key that only moves or shows acts at once. A key that marks acts
// only if it was the whole run, and was let go without repeating. A run that reads as text goes to the search box.
//
// A slow typist's first letter cannot be told from a shortcut. So letters with longer pauses form a word, and the
// marks that a word has made are taken back as soon as it reads as text.

import { remark, state } from "./state.js";
import { $ } from "./text.js";

const RUN_GAP_MS = 500;
const WORD_GAP_MS = 2000;
const TEXT_LENGTH = 4;
const NAME_LENGTH = 3;
const INTERRUPTED = "Nothing was marked, because that key came among others.";

let run = [];
let ending;
/** The marking key that is down or was just let go, and what was open when it went down. */
let pending = null;
/** The word so far, when it last grew, and the outcome of each marking key in it. */
let word = newWord();

/**
 * Listen to the keyboard.
 * `moves` and `marks` give each key's action. A mark's action is given what was open when its key went down.
 * `search` is given a run or word that is text, and whether Enter ended it.
 * `takeBack` is given what the marks' actions returned during that word.
 */
export function listenToKeys({ moves, marks, search, takeBack }) {
  const endRun = () => {
    const keys = run.map((key) => key.toLowerCase());
    const mark = pending;
    run = [];
    pending = null;
    if (!mark?.released || !state.setup) return;
    if (keys.every((key) => key === "z")) for (const _ of keys) marks.z();
    else if (keys.length === 1) word.marks.push(marks[keys[0]](mark.seen));
    else remark(INTERRUPTED, true);
  };
  const waitForMore = () => {
    clearTimeout(ending);
    ending = setTimeout(endRun, RUN_GAP_MS);
  };
  const becomeText = (event) => {
    const typed = word.marks.length > 0 && word.text.length > 1;
    const text = typed ? word.text : run.join("");
    event.preventDefault();
    if (typed) takeBack(word.marks);
    run = [];
    word = newWord();
    search(text, event.key === "Enter");
  };

  addEventListener("keydown", (event) => {
    if (!state.setup || !event.key) return;
    const key = event.key.toLowerCase();
    const earlier = pending;
    pending = null;
    if (hasOwnKeys(event)) return;
    if (!event.repeat) spell(event.key);
    if (key === "enter" && (run.length > 1 || (word.marks.length && word.text.length >= NAME_LENGTH))) return becomeText(event);
    if (event.key.length > 1 || (key === " " && !run.length)) {
      const move = moves[event.shiftKey ? `shift+${key}` : key];
      if (move) event.preventDefault();
      move?.();
      return earlier && key !== "shift" && remark(INTERRUPTED, true);
    }
    waitForMore();
    if (event.repeat) return moves[key]?.();

    run.push(event.key);
    const capital = event.shiftKey && key !== key.toUpperCase();
    const long = run.length >= TEXT_LENGTH && new Set(run).size > 1 && run.some((each) => marks[each.toLowerCase()]);
    const slashed = key === "/" && run.length > 1; // Identifiers hold slashes too.
    if (capital || long || slashed || !(moves[key] || marks[key])) return becomeText(event);
    event.preventDefault();
    if (marks[key] || earlier) pending = { key: marks[key] ? key : earlier.key, seen: state.open, released: !marks[key] };
    moves[key]?.();
  });

  addEventListener("keyup", (event) => {
    if (pending?.key !== event.key?.toLowerCase() || !pending) return;
    pending.released = true;
    waitForMore();
  });
  addEventListener("pointerdown", () => (word = newWord()));
}

function newWord() {
  return { text: "", at: 0, marks: [] };
}

// A digit or a change of case ends the word, so that a barcode or a name that follows a real mark leaves it alone.
function spell(key) {
  const letter = /^[\p{L}' ]$/u.test(key);
  const text = letter ? word.text + key : word.text;
  const oneCase = [text.toLowerCase(), text.toUpperCase()].includes(text);
  const goesOn = (letter || key === "Enter") && oneCase && performance.now() - word.at <= WORD_GAP_MS;
  if (!goesOn) word = newWord();
  if (letter) Object.assign(word, { text: word.text + key, at: performance.now() });
}

function hasOwnKeys(event) {
  const combination = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  const steers = event.key.length > 1 && event.key !== "Enter" && event.target.matches?.("select, input");
  return combination || steers || event.target === $("search") || Boolean(document.querySelector("dialog[open]"));
}

/** Give a marking button its action. A double click, a held key or the Enter that ends typing does not press it. */
export function onPress(id, action) {
  let seen = null;
  $(id).onpointerdown = () => (seen = state.open);
  $(id).onclick = (event) => {
    if (event.detail <= 1) action(seen ?? state.open);
    seen = null;
  };
  $(id).onpointerleave = (event) => event.pointerType === "mouse" && (seen = null);
  $(id).onkeydown = (event) => {
    if (!["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    seen = event.repeat || run.length ? null : state.open;
  };
  $(id).onkeyup = (event) => {
    if (!["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    if (seen) action(seen);
    seen = null;
  };
}
