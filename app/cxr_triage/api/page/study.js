// The open study or dropped file: whose it is, its result, its history and the buttons that mark it.

import { markRead, mayMark } from "./actions.js";
import { onPress } from "./keys.js";
import { showFilm } from "./stage.js";
import { state, subject, subscribe, update } from "./state.js";
import { $, PRIORITIES, announce, dotted, element, fill, moment, onChoice, otherReaders, percent, personName, readBy, say, taken } from "./text.js";

const FILM_STATUSES = { not_assessed: "Not assessed", excluded: "Set aside" };
const WARNINGS = { incomplete: "Incomplete film", mirrored: "May be mirrored", child: "Child: model not validated" };
const CORRECTIONS = ["correction", "move", "rejection", "patient"];
const IMAGE_SIDES = "The file does not say which side is which. On a film shown the usual way, image left is the patient’s right.";

/** What was open when the reader began to say what was there. */
let disputed = null;

/** Connect the panel's controls, and draw it from now on. */
export function setUpStudy() {
  onChoice("films", (film) => update({ shown: { film: Number(film), map: null } }));
  for (const id of ["findings", "classes"]) onChoice(id, (map) => showMap(Number(map)));
  for (const [name, words] of Object.entries(state.setup.findings)) {
    const box = Object.assign(element("input", ""), { type: "checkbox", name });
    $("seen").append(element("label", "", box, element("span", "words", words)));
  }
  $("dispute-cancel").onclick = () => $("dispute").close();
  onPress("dispute-save", () => {
    const findings = Object.fromEntries([...$("seen").querySelectorAll("input")].map((box) => [box.name, box.checked]));
    $("dispute").close();
    markRead(disputed, false, findings);
  });
  subscribe(draw);
}

/** Show the study's next film, or its first again. */
export function nextFilm() {
  const films = subject()?.films ?? [];
  if (films.length) update({ shown: { film: (state.shown.film + 1) % films.length, map: null } });
}

/** Show the heat of the finding or class at this place. */
export function showMap(map) {
  if (mapsOf(subject()?.films[state.shown.film])[map]) update({ shown: { ...state.shown, map } });
}

/** Ask a reader who disagrees what was there. */
export function dispute(seen) {
  if (!mayMark(seen) || seen.study.read_at) return;
  disputed = seen;
  for (const box of $("seen").querySelectorAll("input")) box.checked = false;
  $("dispute-patient").textContent = personName(seen.study.patient_name);
  $("dispute").showModal();
}

function draw({ open, shown, list }) {
  const about = subject();
  const film = about?.films[shown.film];
  const maps = mapsOf(film);
  const map = maps[shown.map] ?? leadingMap(maps);
  if ($("dispute").open && disputed.visit !== open.visit) $("dispute").close();
  document.body.dataset.phase = open.phase;
  $("panel").hidden = !about;
  $("welcome").hidden = open.phase !== "closed" || Boolean(state.trials);
  $("start").hidden = !Object.values(list.page?.unread ?? {}).some(Boolean);
  announce("placeholder", placeholder(open, film));
  showFilm(film, map);
  if (!about) return $("details").scrollTo(0, 0);

  drawSummary(about, open.trial);
  // Flagged findings need the room, so their limits go to the notes. "Nothing detected" keeps its limits beside it.
  const flagged = film?.prediction?.findings.some((finding) => finding.present);
  const reason = flagged ? about.reason.replace(`; ${film.prediction.limits}`, "") : about.reason;
  $("reason").textContent = reason;
  fill($("films"), about.films.length > 1 ? about.films.map((each, place) => filmButton(each, place, each === film)) : []);
  say("film-reason", film && !about.reason.includes(film.reason) && `This film: ${film.reason}`);
  drawModel(film, maps, map, reason);
  // A history that holds only the first film's arrival would just repeat the reason.
  $("history-part").hidden = !about.history?.some(({ kind }, place) => place || kind !== "film");
  fill($("history"), (about.history ?? []).map(historyItem).reverse());
  drawActions(open);
}

function placeholder({ phase, text }, film) {
  if (phase === "loading") return "Loading…";
  if (["closed", "failed"].includes(phase)) return text;
  if (film?.picture) return "";
  return phase === "trial" ? "There is no picture to show." : "There is no picture to show. Read this one in the PACS.";
}

function drawSummary(about, trial) {
  const patient = trial ? about.patient_name && personName(about.patient_name) : null;
  announce("patient", trial ? trial.name : personName(about.patient_name));
  const accession = about.accession_number && `Acc. ${about.accession_number}`;
  fill($("identifiers"), [element("span", "", ...dotted(patient, about.patient_id, accession, taken(about), trial && "Not stored"))]);
  $("panel").className = about.priority;
  $("priority").textContent = PRIORITIES[about.priority];
  say("ordered", about.requested_priority && `Ordered ${about.requested_priority}`);
  // A small screen has room beside the name for the titles alone, and shows the sentences under the reason.
  const cautions = cautionsOf(about);
  const item = ([title, text]) => element("li", "", element("b", "", title), text && element("span", "", ` ${text}`));
  fill($("cautions"), cautions.map(item));
  fill($("caution-notes"), cautions.filter(([, text]) => text).map(item));
}

// Each is a title and, where that does not say it all, a sentence.
function cautionsOf(about) {
  const { films } = about;
  const unassessed = films.filter((film) => film.status === "not_assessed").length;
  const warnings = new Map(films.flatMap((film) => film.prediction?.warnings ?? []).map(({ code, message }) => [code, message]));
  const others = about.open_by && otherReaders(about, state.setup.key);
  return [
    about.patient_conflict && ["Patient conflict", "Another patient has this Study Instance UID. Check whose film this is."],
    about.withdrawn && ["Withdrawn", "Its films were rejected, or moved to another patient."],
    about.cause && !about.withdrawn && about.priority !== "not_assessed" && ["Not assessed", "The priority is not the model’s."],
    !about.cause && unassessed && [`Not assessed: ${unassessed} of ${films.length} films`],
    ...[...warnings].map(([code, message]) => [WARNINGS[code] ?? "Warning", message]),
    about.history?.some(({ kind }) => CORRECTIONS.includes(kind)) && ["Corrected", "The history says what changed."],
    about.prior && ["Prior", "It is listed after the current studies."],
    about.old_date && !about.prior && ["Old study date", "It keeps its place, since the scanner’s clock may be wrong."],
    others && [`Also open: ${others}`],
  ].filter(Boolean);
}

function filmButton(film, place, pressed) {
  const priority = film.prediction?.priority;
  const status = element("span", `level ${FILM_STATUSES[film.status] ? film.status : priority}`, FILM_STATUSES[film.status] ?? PRIORITIES[priority]);
  const button = element("button", "", element("span", "", ...dotted(film.view || `Image ${place + 1}`, film.description, film.taken_at)), status);
  return Object.assign(button, { value: place, ariaPressed: pressed });
}

// The classes are diseases, which are named only where the site has chosen that.
function mapsOf(film) {
  if (!film?.prediction) return [];
  const { findings, probabilities, involvement } = film.prediction;
  const whose = involvement.sides === "image" ? "image" : "patient’s";
  const where = (side) => side && (side === "both" ? "both sides" : `${whose} ${side}`);
  const classes = state.setup.name_diseases ? film.layers : [];
  return [
    ...findings.map((finding) => ({ ...finding, side: where(finding.side), picture: film.finding_pictures[finding.name] })),
    ...classes.map((layer) => ({ ...layer, probability: probabilities[layer.label] })),
  ];
}

function leadingMap(maps) {
  const rank = (finding) => Object.keys(PRIORITIES).indexOf(finding.priority);
  const drawn = maps.filter((map) => map.present && map.picture);
  return drawn.sort((one, other) => rank(one) - rank(other) || other.probability - one.probability)[0];
}

function drawModel(film, maps, shown, reason) {
  const prediction = film?.prediction;
  $("model").hidden = !prediction;
  if (!prediction) return;
  const buttons = maps.map((map, place) => mapButton(map, place, map === shown));
  fill($("findings"), buttons.slice(0, prediction.findings.length));
  fill($("classes"), buttons.slice(prediction.findings.length));
  $("classes-part").hidden = !state.setup.name_diseases;
  const sided = /image (left|right)/.test([reason, film.reason, ...maps.map(({ side }) => side)].join());
  say("sides", sided && IMAGE_SIDES);
  const notes = [
    !reason.includes(prediction.limits) && `Limits: ${prediction.limits}.`,
    prediction.inverted && "The film was a negative, and was turned back.",
    prediction.rotation && "The film was turned upright.",
    subject().undelivered && "Not all results have been delivered yet.",
    `${prediction.model.name} ${prediction.model.version} · reduced picture, not for diagnosis`,
  ];
  fill($("notes"), notes.filter(Boolean).map((note) => element("li", "", note)));
}

function mapButton({ words, probability, present, priority, side }, place, pressed) {
  const button = element(
    "button",
    present ? `present ${priority}` : "",
    element("kbd", "", `${place + 1}`),
    element("span", "words", `${words} `, present && element("small", "", ["flagged", side].filter(Boolean).join(", "))),
    element("b", "", percent(probability)),
    Object.assign(element("progress", ""), { value: probability, ariaHidden: true }),
  );
  return Object.assign(button, { value: place, ariaPressed: pressed });
}

function historyItem({ at, actor, text }) {
  return element("li", "", element("span", "quiet", ...dotted(moment(at), actor !== "service" && actor)), element("p", "", text));
}

function drawActions({ phase, study, earlier }) {
  $("change-actions").hidden = phase !== "changed";
  $("unread-actions").hidden = !study || phase === "changed" || Boolean(study.read_at || study.withdrawn);
  $("read-actions").hidden = !study?.read_at;
  for (const button of $("panel").querySelectorAll(".marks")) button.ariaDisabled = phase !== "ready";
  announce("change", phase === "changed" && whatChanged(earlier, study));
  if (!study?.read_at) return;
  const seen = Object.keys(study.reader_findings ?? {}).filter((name) => study.reader_findings[name]);
  const found = study.reader_findings ? ` Found: ${seen.map((name) => state.setup.findings[name] ?? name).join(", ") || "nothing"}.` : "";
  $("reader").textContent = `${readBy(study)}, ${moment(study.read_at)}.${found}`;
}

function whatChanged(earlier, study) {
  const differs = (...fields) => fields.some((field) => earlier[field] !== study[field]);
  const changes = [
    differs("patient_name", "patient_id", "accession_number") && "Its patient details were corrected.",
    study.films.length > earlier.films.length && "A new film has come.",
    differs("priority") && `It was ${PRIORITIES[earlier.priority].toLowerCase()}, and is now ${PRIORITIES[study.priority].toLowerCase()}.`,
  ];
  return ["This study has changed.", ...changes].filter(Boolean).join(" ");
}
