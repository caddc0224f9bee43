// One study, or one dropped file: its film, its heatmaps and its result.

import { $, PRIORITIES, element, percent, personName, press, say, toggle } from "./text.js";

export class Viewer {
  study = null;
  #films = [];
  #film = 0;

  constructor() {
    $("opacity").oninput = () => this.fade(0);
    $("film").onload = ({ target }) => $("frame").style.setProperty("--aspect", target.naturalWidth / target.naturalHeight);
    this.clear();
  }

  clear(text = "Open a study, or drop a film here to try it.") {
    this.study = null;
    this.#films = [];
    $("details").hidden = $("frame").hidden = true;
    say("placeholder", text);
  }

  showStudy(study) {
    this.study = study;
    const identifiers = [study.patient_id, study.accession_number && `Acc. ${study.accession_number}`, study.taken_on];
    this.#show(personName(study.patient_name), identifiers.filter(Boolean).join(" · "), study.films);
    const opinion = { true: ", who agreed", false: ", who disagreed", null: "" }[study.agrees];
    $("reader").textContent = `Read by ${study.read_by}${opinion}`;
  }

  showTrial(name, film) {
    this.study = null;
    this.#show(name, "A trial: nothing was stored.", [film]);
  }

  nextFilm() {
    if (this.#films.length) this.#showFilm((this.#film + 1) % this.#films.length);
  }

  explain(index) {
    const layer = this.#films[this.#film]?.layers[index];
    if (!layer) return;
    $("heat").src = layer.picture;
    $("legend").textContent = `Heatmap: evidence for “${layer.words}”`;
    press($("classes"), index);
  }

  fade(step) {
    $("opacity").valueAsNumber += step;
    $("heat").style.opacity = $("opacity").value / 100;
    $("legend").style.visibility = $("opacity").valueAsNumber ? "" : "hidden";
  }

  toggleOverlay() {
    this.fade($("opacity").valueAsNumber ? -100 : 100);
  }

  #show(title, subtitle, films) {
    this.#films = films;
    $("patient").textContent = title;
    $("identifiers").textContent = subtitle;
    $("films").replaceChildren(...films.map((_, i) => toggle("", false, () => this.#showFilm(i), `Film ${i + 1}`)));
    $("films").hidden = films.length < 2;
    $("unread-actions").hidden = !this.study || Boolean(this.study.read_at);
    $("read-actions").hidden = !this.study?.read_at;
    $("details").hidden = false;
    this.#showFilm(0);
  }

  #showFilm(index) {
    this.#film = index;
    const { prediction, reason, picture, layers } = this.#films[index];
    const priority = (index === 0 && this.study?.priority) || prediction?.priority || "not_assessed";
    press($("films"), index);
    $("verdict").className = `verdict ${priority}`;
    $("priority").textContent = PRIORITIES[priority];
    $("reason").textContent = (index === 0 && this.study?.reason) || reason;
    $("cautions").replaceChildren(...this.#cautions(prediction).map((text) => element("li", "", text)));

    say("placeholder", picture ? "" : "There is no picture to show. Read this one in the PACS.");
    $("frame").hidden = !picture;
    if (picture) $("film").src = picture;
    $("heat").hidden = $("legend").hidden = $("model").hidden = !prediction;
    if (!prediction) return;
    $("classes").replaceChildren(...layers.map((layer, i) => this.#classRow(layer, prediction, i)));
    $("algorithm").textContent = `${prediction.model.name} ${prediction.model.version} · reduced picture, not for diagnosis`;
    this.explain(layers.findIndex((layer) => layer.label === prediction.label));
  }

  #classRow({ label, words }, { probabilities }, index) {
    const bar = element("span", "bar");
    bar.style.setProperty("--share", probabilities[label]);
    const parts = [element("kbd", "", `${index + 1}`), element("span", "words", words), element("b", "", percent(probabilities[label]))];
    return toggle("", false, () => this.explain(index), ...parts, bar);
  }

  #cautions(prediction) {
    const unassessed = this.#films.filter((film) => !film.prediction).length;
    return [
      this.study?.patient_conflict && "Another patient has the same Study Instance UID. Check whose film this is.",
      this.study?.prior && "A prior: it was already old when it came.",
      this.study?.undelivered && "Not all results have been delivered yet.",
      prediction && unassessed && `Not assessed: ${unassessed} of ${this.#films.length} films.`,
      prediction?.inverted && "The film was a negative, and was turned back.",
    ].filter(Boolean);
  }
}
