// Requests to the service, and the key that they carry.

const ANSWER_MS = 10_000;
const TRANSFER_MS = 120_000;

// This tells a tab from the others, since readers may share a key or have none.
const READER = crypto.getRandomValues(new Uint32Array(4)).join("-");

let clockSkew = 0;

/** Give the time by the service's clock, so that a wrong clock here cannot change a waiting time. */
export const serverNow = () => Date.now() + clockSkew;

/** A request that failed. Its `status` is 0 if the service gave no answer. */
export class RequestError extends Error {
  constructor(message, status = 0, code = "unreachable") {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** Send a request, and give the JSON of its answer. */
export async function request(path, options = {}) {
  return send(path, options, (response) => response.json());
}

/** Save an answer as a file. A plain link would carry no key. */
export async function download(path, name) {
  const href = URL.createObjectURL(await send(path, { patience: TRANSFER_MS }, (response) => response.blob()));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

async function send(path, options, read) {
  const { method = "GET", json, body, keepalive, key = sessionStorage.getItem("key") } = options;
  const headers = { "Page-Reader": READER };
  if (key) headers.Authorization = `Bearer ${key}`;
  if (json) headers["Content-Type"] = "application/json";
  const signal = AbortSignal.timeout(options.patience ?? (body ? TRANSFER_MS : ANSWER_MS));
  let response;
  try {
    response = await fetch(path, { method, headers, body: json ? JSON.stringify(json) : body, signal, keepalive });
    clockSkew = Date.parse(response.headers.get("date")) - Date.now() || 0;
    if (response.ok) return await read(response);
  } catch {
    throw new RequestError("The service cannot be reached.");
  }
  if (response.status === 401 && !options.key) dispatchEvent(new Event("unauthorized"));
  const problem = await response.json().catch(() => ({}));
  throw new RequestError(problem.detail ?? `The service answered ${response.status}.`, response.status, problem.code ?? "");
}
