// The list of studies, with its filters.

import { request, serverNow } from "./api.js";
import { $, PRIORITIES, duration, element, personName, say, toggle } from "./text.js";

const PAGE = 100;

export class Queue {
  studies = [];
  #priority = null;
  #offset = 0;
  #current = null;
  #turn = 0;
  #drawn = "";
  #onOpen;

  constructor(onOpen) {
    this.#onOpen = onOpen;
    for (const [priority, words] of Object.entries(PRIORITIES)) {
      $("counts").append(toggle(priority, false, () => this.#filter(priority), element("b", "", "–"), words));
    }
    $("search").oninput = $("status").onchange = () => this.#turnTo(0);
    $("earlier").onclick = () => this.#turnTo(this.#offset - PAGE);
    $("later").onclick = () => this.#turnTo(this.#offset + PAGE);
  }

  // Gives the studies that match now, even if a later refresh is the one to be drawn.
  async refresh() {
    const turn = ++this.#turn;
    const query = new URLSearchParams({ status: $("status").value, limit: PAGE, offset: this.#offset });
    if ($("search").value) query.set("search", $("search").value.replace(/\s/g, " "));
    if (this.#priority) query.set("priority", this.#priority);
    try {
      const page = await request(`v1/worklist?${query}`);
      if (turn !== this.#turn) return page.studies;
      if (this.#offset && !page.studies.length) return this.#turnTo(0);
      this.#draw(page);
      say("offline", "");
      return page.studies;
    } catch (error) {
      if (error.code !== "unauthorized") say("offline", `The list is out of date. ${error.message}`);
      return [];
    }
  }

  find(id) {
    return this.studies.find((study) => study.id === id);
  }

  // From a study that has left the list, the way leads to its top.
  neighbour(step) {
    const place = this.studies.findIndex((study) => study.id === this.#current);
    return this.studies[place < 0 ? 0 : place + step];
  }

  highlight(id) {
    this.#current = id;
    for (const row of $("studies").querySelectorAll("button")) row.ariaCurrent = row.value === id;
  }

  #filter(priority) {
    this.#priority = this.#priority === priority ? null : priority;
    for (const button of $("counts").children) button.ariaPressed = button.className === this.#priority;
    this.#turnTo(0);
  }

  #turnTo(offset) {
    this.#offset = offset;
    return this.refresh();
  }

  #draw({ studies, total, unread, undelivered }) {
    this.studies = studies;
    document.title = unread.stat ? `(${unread.stat} stat) cxr-triage` : "cxr-triage";
    for (const button of $("counts").children) button.firstChild.textContent = unread[button.className].toLocaleString();
    say("undelivered", undelivered.failing ? `Delivery is failing. Results waiting: ${undelivered.total}` : "");
    $("empty").hidden = total > 0;
    $("pager").hidden = total <= PAGE;
    $("range").textContent = `${this.#offset + 1}–${this.#offset + studies.length} of ${total.toLocaleString()}`;
    $("earlier").disabled = !this.#offset;
    $("later").disabled = this.#offset + PAGE >= total;

    const rows = studies.map((study) => this.#row(study));
    const drawn = rows.map((row) => row.innerHTML).join();
    if (drawn === this.#drawn) return;
    const focused = $("studies").contains(document.activeElement) && document.activeElement.value;
    this.#drawn = drawn;
    $("studies").replaceChildren(...rows);
    this.highlight(this.#current);
    rows.find((row) => row.firstChild.value === focused)?.firstChild.focus({ preventScroll: true });
  }

  #row(study) {
    const tags = [
      study.patient_conflict && "Patient conflict",
      study.requested_priority && `Ordered ${study.requested_priority}`,
      study.prior && "Prior",
      study.overdue && !study.read_at && "Overdue",
    ];
    const wait = study.read_at ? "read" : duration(serverNow() - Date.parse(study.waiting_since));
    const row = element(
      "button",
      `study ${study.priority}${study.prior ? " prior" : ""}`,
      element("bdi", "name", personName(study.patient_name)),
      element("span", "level", PRIORITIES[study.priority]),
      element("span", "about", element("bdi", "", study.patient_id), ...tags.map((tag) => tag && element("i", "", tag))),
      element("span", "wait", wait),
      element("span", "why", study.reason.split(";")[0]),
    );
    return element("li", "", Object.assign(row, { value: study.id, onclick: () => this.#onOpen(study.id) }));
  }
}
