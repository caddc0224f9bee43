// Everything from DICOM reaches the page through here, and only ever as text.

export const PRIORITIES = { stat: "Stat", urgent: "Urgent", not_assessed: "Not assessed", routine: "Routine" };

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

export function toggle(className, pressed, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { ariaPressed: pressed, onclick });
}

export function press(group, index) {
  [...group.children].forEach((button, place) => (button.ariaPressed = place === index));
}

export function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
  $(id).hidden = !text;
}

// "Doe^Jane" is "Doe, Jane". A name may come in up to three scripts, between equals signs.
export function personName(name) {
  const scripts = name.split("=").map((script) => {
    const [family, ...rest] = script.split("^");
    return [family, rest.filter(Boolean).join(" ")].filter(Boolean).join(", ");
  });
  return scripts.filter(Boolean).join("=") || "No name";
}

export function duration(milliseconds) {
  const minutes = Math.max(0, Math.floor(milliseconds / 60_000));
  if (minutes < 60) return minutes ? `${minutes} min` : "now";
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.floor(minutes / 1440)} days`;
}

export function percent(share) {
  return share > 0.99 ? ">99%" : share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`;
}
