// The list of studies, with its counts and filters.

import { ask, open, openMatch } from "./actions.js";
import { serverNow } from "./api.js";
import { PAGE_SIZE, remark, state, subscribe, update } from "./state.js";
import { $, PRIORITIES, brief, count, dotted, duration, element, fill, onChoice, otherReaders, personName, readBy, say, taken } from "./text.js";

const TYPING_MS = 150;
const JUST_MOVED_MS = 600;
const NONE = { unread: "No study is waiting.", read: "No study has been read.", all: "No study has come yet." };

/** The rows as they are drawn: the query that they answer, their studies, and when each last changed place. */
let rows = { query: null, studies: [], movedAt: new Map() };
let underPointer = false;
let highlighted;
let typing;

/** Connect the list's controls, and draw it from now on. */
export function setUpQueue() {
  for (const [priority, words] of Object.entries(PRIORITIES)) {
    $("counts").append(Object.assign(element("button", priority, element("b", "", "–"), words), { value: priority }));
  }
  onChoice("counts", (priority) => ask({ priority: state.query.priority === priority ? null : priority, search: "" }));
  onChoice("studies", (id) => {
    if (performance.now() - rows.movedAt.get(id) < JUST_MOVED_MS) remark("The list had just moved. Choose again.");
    else open(id);
  });
  $("status").onchange = () => ask({ status: $("status").value });
  $("earlier").onclick = () => ask({ offset: Math.max(0, state.query.offset - PAGE_SIZE) });
  $("later").onclick = () => ask({ offset: state.query.offset + PAGE_SIZE });
  $("search").oninput = () => searchFor($("search").value);
  $("search").onkeydown = (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    $("search").blur();
    searchFor(event.key === "Enter" ? $("search").value : "", event.key === "Enter");
  };

  $("studies").onpointermove = (event) => (underPointer = event.pointerType === "mouse");
  $("studies").onpointerleave = $("moved").onclick = letRowsMove;
  addEventListener("keydown", letRowsMove);
  subscribe(draw);
}

/** Search for this text: in a moment, as more may follow, or at once to open the match. */
export function searchFor(search, thenOpen = false) {
  clearTimeout(typing);
  update({ query: { ...state.query, search, offset: 0 }, trials: null });
  if (thenOpen && search.trim()) openMatch();
  else typing = setTimeout(() => ask({}), TYPING_MS);
}

function letRowsMove() {
  if (!underPointer) return;
  underPointer = false;
  update({});
}

function draw({ query, list, trials }) {
  const { page, error } = list;
  const searching = Boolean(query.search.trim());
  $("worklist").hidden = Boolean(trials);
  if ($("search").value !== query.search) $("search").value = query.search;
  $("status").value = searching ? "all" : query.status;
  $("status").disabled = searching;
  for (const button of $("counts").children) {
    button.ariaPressed = !searching && button.value === query.priority;
    button.firstChild.textContent = page?.unread[button.value].toLocaleString("en") ?? "–";
  }
  document.title = page?.unread.stat ? `(${page.unread.stat} stat) cxr-triage` : "cxr-triage";
  $("queue").classList.toggle("stale", Boolean(error));

  // Rows that answer another question would pass for the answer to this one.
  const unanswered = Boolean(error) && list.query !== query;
  drawRows(page && !unanswered ? page.studies : []);
  if (unanswered) say("empty", searching ? "The search could not be made." : "The list could not be fetched.");
  else if (list.query === query) say("empty", !page.total && (searching || query.priority ? "No study was found." : NONE[query.status]));
  else say("empty", "");
  $("pager").hidden = unanswered || !(page?.total > PAGE_SIZE);
  if ($("pager").hidden) return;
  $("range").textContent = `${list.query.offset + 1}–${list.query.offset + page.studies.length} of ${page.total.toLocaleString("en")}`;
  $("earlier").disabled = !query.offset;
  $("later").disabled = query.offset + PAGE_SIZE >= page.total;
}

// While the pointer rests on the list, each row keeps its place, and a bar says what is being held back.
function drawRows(studies) {
  const sameQuery = rows.query === state.list.query;
  const places = new Map(rows.studies.map((study, place) => [study.id, place]));
  const moved = studies.filter((study, place) => places.get(study.id) !== place && place < places.size);
  const hold = underPointer && sameQuery && moved.length > 0;
  say("moved", hold && heldBack(studies));
  if (hold) {
    const fresh = new Map(studies.map((study) => [study.id, study]));
    rows.studies = rows.studies.map((study) => fresh.get(study.id) ?? { ...study, gone: true });
  } else {
    const movedAt = new Map(sameQuery ? studies.map(({ id }) => [id, rows.movedAt.get(id)]) : []);
    if (sameQuery) for (const { id } of moved) movedAt.set(id, performance.now());
    rows = { query: state.list.query, studies, movedAt };
  }
  fill($("studies"), rows.studies.map(row));
  if (highlighted !== state.open.id) $("studies").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  highlighted = state.open.id;
}

function heldBack(studies) {
  const known = new Set(rows.studies.map(({ id, priority }) => `${id} ${priority}`));
  const stat = studies.filter(({ id, priority }) => priority === "stat" && !known.has(`${id} stat`)).length;
  $("moved").classList.toggle("alarm", stat > 0);
  return `${stat ? count(stat, "new stat study", "new stat studies") : "The order has changed"}. Show`;
}

function row(study) {
  const others = otherReaders(study, state.setup.key);
  const tags = [
    study.patient_conflict && element("i", "caution", "Patient conflict"),
    others && element("i", "taken", `Open: ${others}`),
    study.requested_priority && element("i", "", `Ordered ${study.requested_priority}`),
    study.prior && element("i", "", "Prior"),
    study.old_date && !study.prior && element("i", "", "Old date"),
    study.overdue && !study.read_at && element("i", "", "Overdue"),
  ];
  const reason = brief(study);
  const why = study.read_at ? readBy(study) : `${study.cause && study.priority !== "not_assessed" ? "Not assessed. " : ""}${reason}`;
  const wait = study.read_at ? "read" : duration(serverNow() - Date.parse(study.waiting_since));
  const button = element(
    "button",
    `study ${study.priority}${study.prior || study.read_at || study.gone ? " settled" : ""}`,
    element("bdi", "name", personName(study.patient_name)),
    element("span", "level", PRIORITIES[study.priority]),
    element("span", "about", ...dotted(study.patient_id, study.accession_number)),
    element("span", "wait", wait),
    element("span", "about whole", ...dotted(taken(study), study.description)),
    element("span", "why whole", ...tags, study.gone ? "No longer in this list" : why),
  );
  return element("li", "", Object.assign(button, { value: study.id, ariaCurrent: study.id === state.open.id }));
}
