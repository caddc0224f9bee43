// The film itself: its heat, and zoom, pan and window.

import { $, say } from "./text.js";

const MOST_ZOOM = 8;
const WHOLE = { zoom: 1, x: 0, y: 0 };

/** How far the film is enlarged, and how many pixels its centre lies from the stage's. */
let view = WHOLE;
let shownFilm;
const pointers = new Map();

/** Connect the film's tools and gestures. */
export function setUpStage() {
  $("film").onload = ({ target }) => $("frame").style.setProperty("--aspect", target.naturalWidth / target.naturalHeight);
  $("opacity").oninput = () => fade(0);
  $("brightness").oninput = $("contrast").oninput = () => adjustWindow(0, 0);
  $("zoom-in").onclick = () => zoom(1.5);
  $("zoom-out").onclick = () => zoom(1 / 1.5);
  $("reset").onclick = resetView;

  const port = $("port");
  const onWheel = (event) => {
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 400), fromCentre(event));
  };
  port.addEventListener("wheel", onWheel, { passive: false });
  port.ondblclick = resetView;
  port.oncontextmenu = (event) => event.preventDefault();
  port.onpointerdown = (event) => {
    port.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, fromCentre(event));
  };
  port.onpointerup = port.onpointercancel = (event) => pointers.delete(event.pointerId);
  port.onpointermove = (event) => pointers.has(event.pointerId) && drag(event);
}

/** Show a film with one of its maps, or nothing. Another film starts whole and with its own window. */
export function showFilm(film, map) {
  $("port").hidden = $("tools").hidden = !film?.picture;
  if (film !== shownFilm) {
    shownFilm = film;
    setSource("film", film?.picture);
    resetView();
  }
  setSource("heat", map?.picture);
  $("heat").hidden = $("overlay").hidden = !map?.picture;
  say("legend", map && (map.picture ? `Heat: ${map.words}` : `No heat for ${map.words}${map.present ? "" : ", which is not flagged"}`));
}

/** Change the heat's strength by some percent. */
export function fade(step) {
  $("opacity").valueAsNumber += step;
  $("heat").style.opacity = $("opacity").value / 100;
  $("legend").style.visibility = $("opacity").valueAsNumber ? "" : "hidden";
}

/** Turn the heat off, or fully on. */
export function toggleOverlay() {
  fade($("opacity").valueAsNumber ? -100 : 100);
}

/** Enlarge the film by a factor, keeping the point `about` where it is. */
export function zoom(factor, about = { x: 0, y: 0 }) {
  const to = clamp(view.zoom * factor, 1, MOST_ZOOM);
  const growth = to / view.zoom;
  place({ zoom: to, x: about.x + (view.x - about.x) * growth, y: about.y + (view.y - about.y) * growth });
}

/** Move the film by some pixels. */
export function pan(x, y) {
  place({ zoom: view.zoom, x: view.x + x, y: view.y + y });
}

/** Show the whole film, in its own window. */
export function resetView() {
  for (const slider of [$("brightness"), $("contrast")]) slider.value = slider.defaultValue;
  adjustWindow(0, 0);
  place(WHOLE);
}

// One finger or the left button pans, two fingers zoom, and the right button or Shift sets the window.
function drag(event) {
  const from = pointers.get(event.pointerId);
  const to = fromCentre(event);
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  pointers.set(event.pointerId, to);
  if (other) zoom(distance(to, other) / distance(from, other), other);
  else if (event.shiftKey || event.buttons === 2) adjustWindow((from.y - to.y) / 3, (to.x - from.x) / 3);
  else pan(to.x - from.x, to.y - from.y);
}

// The sliders hold exponents, so that the same movement halves or doubles.
function adjustWindow(brighter, harder) {
  $("brightness").valueAsNumber += brighter;
  $("contrast").valueAsNumber += harder;
  $("film").style.filter = `brightness(${2 ** ($("brightness").value / 60)}) contrast(${2 ** ($("contrast").value / 50)})`;
}

// The film cannot be dragged out of sight.
function place({ zoom, x, y }) {
  const slackX = Math.max(0, ($("frame").offsetWidth * zoom - $("port").clientWidth) / 2);
  const slackY = Math.max(0, ($("frame").offsetHeight * zoom - $("port").clientHeight) / 2);
  view = { zoom, x: clamp(x, -slackX, slackX), y: clamp(y, -slackY, slackY) };
  $("frame").style.transform = `translate(${view.x}px, ${view.y}px) scale(${zoom})`;
  $("port").classList.toggle("zoomed", zoom > 1);
}

function setSource(id, url) {
  if (!url) $(id).removeAttribute("src");
  else if ($(id).getAttribute("src") !== url) $(id).src = url;
}

function fromCentre({ clientX, clientY }) {
  const box = $("port").getBoundingClientRect();
  return { x: clientX - box.left - box.width / 2, y: clientY - box.top - box.height / 2 };
}

const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y) || 1;
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
