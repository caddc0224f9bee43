// Trying dropped files and folders. Nothing is stored.

import { close } from "./actions.js";
import { request } from "./api.js";
import { begin, complain, inform, state, subscribe, update } from "./state.js";
import { $, PRIORITIES, brief, count, dotted, element, fill, onChoice, personName } from "./text.js";

// Each result keeps its pictures in the tab's memory.
const MOST_FILES = 200;
const AT_ONCE = 2;
const BUSY_TRIES = 5;
const RANKS = Object.keys(PRIORITIES);

/** Take dropped and chosen files, and draw their results from now on. */
export function setUpTrials() {
  for (const [button, input] of Object.entries({ choose: "file", "choose-folder": "folder" })) {
    $(button).onclick = () => $(input).click();
    $(input).onchange = () => {
      const files = [...$(input).files].map((file) => ({ name: file.webkitRelativePath || file.name, read: async () => file }));
      $(input).value = "";
      tryFiles(files.filter(({ name }) => !isHidden(name)));
    };
  }
  addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", event.dataTransfer.types.includes("Files"));
  });
  addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  addEventListener("drop", async (event) => {
    event.preventDefault();
    document.body.classList.remove("dropping");
    if (state.setup && event.dataTransfer.types.includes("Files")) tryFiles(await droppedFiles(event.dataTransfer));
  });
  onChoice("tried", (number) => show(state.trials.results.find((result) => result.number === Number(number))));
  $("leave-trials").onclick = () => {
    update({ trials: null, notice: null });
    close();
  };
  subscribe(draw);
}

/** Show the next (1) or previous (-1) result. */
export function stepTrial(direction) {
  const { results } = state.trials;
  const place = results.indexOf(state.open.trial);
  const result = results[place < 0 ? 0 : place + direction];
  if (result) show(result);
}

function show(trial) {
  begin({ phase: "trial", trial });
}

const isHidden = (path) => path.split("/").some((name) => name.startsWith("."));

async function droppedFiles({ items }) {
  // The browser empties the list when the event ends, so it is copied before anything is awaited.
  const dropped = [...items].filter((item) => item.kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const files = [];
  for (const [entry, file] of dropped) {
    if (entry?.isDirectory) await walk(entry, files);
    else files.push({ name: file.name, read: async () => file });
  }
  return files;
}

async function walk(entry, files) {
  const name = entry.fullPath.slice(1);
  if (entry.isFile) return files.push({ name, read: () => new Promise((resolve, reject) => entry.file(resolve, reject)) });
  const reader = entry.createReader();
  try {
    // A folder is given out in batches, and an empty one ends it.
    while (files.length <= MOST_FILES) {
      const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
      if (!batch.length) break;
      for (const child of batch) if (!isHidden(child.name)) await walk(child, files);
    }
  } catch (error) {
    files.push({ name, read: () => Promise.reject(error) });
  }
}

async function tryFiles(files) {
  if (!files.length) return complain("There are no files in that folder.");
  if (files.length > MOST_FILES) return complain(`Nothing was tried. Choose at most ${MOST_FILES} files, or use cxr-triage predict.`);
  close("Looking at the films…");
  const { visit } = state.open;
  update({ trials: { files, results: [] }, notice: null });
  const waiting = files.entries();
  const work = async () => {
    for (const [number, file] of waiting) {
      const result = { number, name: file.name, ...(await assess(file)) };
      if (!state.setup || state.trials?.files !== files) return;
      update({ trials: { files, results: [...state.trials.results, result].sort(byUrgency) } });
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  if (state.trials?.files !== files) return state.open.visit === visit && close();
  const { results } = state.trials;
  if (state.open.visit === visit) show(results[0]);
  const refused = results.filter((result) => result.cause);
  if (!refused.length) return inform(`Assessed ${count(results.length, "file")}.`);
  const more = refused.length > 1 ? ` The list names ${count(refused.length - 1, "more file")} that could not be assessed.` : "";
  complain(`${refused[0].name} was not assessed. ${refused[0].reason}${more}`);
}

async function assess(file, tries = BUSY_TRIES) {
  try {
    const content = await file.read();
    // The service would hang up in the middle of the upload, which a browser reports as an outage.
    if (content.size > state.setup.max_bytes) return refusal(`The file is over ${state.setup.max_bytes / 2 ** 20} MiB.`);
    return await request("page/try", { method: "POST", body: await content.arrayBuffer() });
  } catch (error) {
    if (error.status !== 503 || !tries) return refusal(error instanceof DOMException ? "The file could not be read." : error.message);
    await new Promise((resolve) => setTimeout(resolve, 1000));
    return assess(file, tries - 1);
  }
}

function refusal(reason) {
  return { priority: "not_assessed", cause: "not_sent", reason, films: [] };
}

function byUrgency(one, other) {
  const rank = RANKS.indexOf(one.priority) - RANKS.indexOf(other.priority);
  return rank || (other.urgency ?? 0) - (one.urgency ?? 0) || one.number - other.number;
}

function draw({ trials, open }) {
  $("trials").hidden = !trials;
  fill($("tried"), trials?.results.map((result) => row(result, result === open.trial)) ?? []);
  if (!trials) return;
  const { files, results } = trials;
  $("progress").textContent = results.length < files.length ? `Trying ${results.length + 1} of ${files.length}…` : `Tried ${count(files.length, "file")}`;
}

function row(result, current) {
  const button = element(
    "button",
    `study ${result.priority}`,
    element("bdi", "name", result.name.split("/").at(-1)),
    element("span", "level", PRIORITIES[result.priority]),
    element("span", "about whole", ...dotted(result.patient_name && personName(result.patient_name), result.patient_id)),
    element("span", "why whole", brief(result)),
  );
  return element("li", "", Object.assign(button, { value: result.number, title: result.name, ariaCurrent: current }));
}
