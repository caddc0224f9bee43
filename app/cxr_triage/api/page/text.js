// Words and elements. Everything from DICOM reaches the page through here, and only ever as text.

export const PRIORITIES = { stat: "Stat", urgent: "Urgent", not_assessed: "Not assessed", routine: "Routine" };

const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric", timeZone: "UTC" });
const MOMENT = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
/** A reason's clause about one finding, as triage/wording.py writes it: the finding's words, and its probability. */
const FINDING = /^(?:possible )?(.+?)(?: over about | on the (?:image )?(?:left|right)| on both sides|,).*?(\d+%) likely/i;
const drawn = new WeakMap();

export const $ = (id) => document.getElementById(id);

/** Make an element. Children that are false or empty are left out. */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

/** Set an element's text, and hide it while it has none. */
export function say(id, text) {
  announce(id, text);
  $(id).hidden = !text;
}

/** Set a live region's text. It stays in the page, since a screen reader may miss one that has just appeared. */
export function announce(id, text) {
  if ($(id).textContent !== (text || "")) $(id).textContent = text || "";
}

/** Give an element these children, unless it has their like already: a refresh must not take the focus away. */
export function fill(parent, children) {
  const markup = children.map((child) => child.outerHTML).join("");
  if (drawn.get(parent) === markup) return;
  drawn.set(parent, markup);
  const focused = parent.contains(document.activeElement) ? document.activeElement.value : undefined;
  parent.replaceChildren(...children);
  [...parent.querySelectorAll("button")].find((button) => button.value === focused)?.focus({ preventScroll: true });
}

/** Call `choose` with the value of whichever button is pressed inside an element. */
export function onChoice(id, choose) {
  $(id).addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (button) choose(button.value, button);
  });
}

/** Join the parts that are there. Each is isolated, so that a right-to-left name cannot reorder the others. */
export function dotted(...parts) {
  return parts.filter(Boolean).flatMap((part, place) => [place ? " · " : "", element("bdi", "", part)]);
}

/** Turn "Doe^Jane" into "Doe, Jane". A name may come in up to three scripts, between equals signs. */
export function personName(name) {
  const scripts = name.split("=").map((script) => {
    const [family, ...rest] = script.split("^");
    return [family, rest.filter(Boolean).join(" ")].filter(Boolean).join(", ");
  });
  return scripts.filter(Boolean).join("=") || "No name";
}

/** Say when a study was taken, by the scanner's own clock. */
export function taken({ taken_on: date, taken_at: time }) {
  return [date && DAY.format(new Date(date)), time].filter(Boolean).join(" ");
}

/** Say when something happened, by the reader's clock. */
export function moment(time) {
  return MOMENT.format(new Date(time));
}

/** Say who read a study, and what they made of the result. */
export function readBy({ read_by: reader, agrees, final_report: reported }) {
  if (reported) return `Final report by ${reader}`;
  return `Read by ${reader}${{ true: ", who agreed", false: ", who disagreed", null: "" }[agrees]}`;
}

/** Name the other readers who have a study open. One who shares this reader's key has no name of their own. */
export function otherReaders({ open_by: keys }, ownKey) {
  return [...new Set(keys.map((key) => (key === ownKey ? "another reader" : key)))].join(", ");
}

/** Cut a result's reason down to fit a row: each finding with its probability, or else why it has its priority. */
export function brief({ reason, priority }) {
  const clauses = reason.replace(/^Ordered as \w+\. | \(.*?\)/g, "").split("; ");
  const findings = clauses.map((clause) => clause.match(FINDING)).filter(Boolean);
  // A child's film, or an incomplete one, is urgent with nothing found. The clauses after the first say why.
  const unexplained = priority !== "routine" && /^No [^;]* detected; /.test(reason);
  const text = findings.map(([, words, likely]) => `${words} ${likely}`).join(", ") || (unexplained ? clauses.slice(1).join("; ") : clauses[0]);
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** Write a number with its noun. */
export function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
}

/** Write a waiting time. */
export function duration(milliseconds) {
  const minutes = Math.max(0, Math.floor(milliseconds / 60_000));
  if (minutes < 60) return minutes ? `${minutes} min` : "now";
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.floor(minutes / 1440)} days`;
}

/** Never say 0% or 100%, which would claim a certainty that no model has. */
export function percent(share) {
  return share > 0.99 ? ">99%" : share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`;
}
