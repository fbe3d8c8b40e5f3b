// The gateway's public API. Paths are relative, so that a proxy may serve it below a prefix.

import { changed, state } from "./state.js";

const KEY = "key";
let cancelledKeyDialogs = 0;

export const hasKey = () => Boolean(sessionStorage.getItem(KEY));

/**
 * Calls the gateway, and asks for a key if it wants one. A failure throws an Error with the
 * problem's `code`. `options` may have `body`, `asBytes`, `signal` and `onProgress`.
 */
export async function call(method, path, options = {}) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const cancelledBefore = cancelledKeyDialogs;
    try {
      return await send(method, path, key, options);
    } catch (error) {
      if (!["unauthorized", "read_only_key"].includes(error.code)) throw error;
      const refused = error.code === "read_only_key" ? error.message : "The gateway no longer accepts your key.";
      const reason = key ? refused : "This gateway needs an API key.";
      const hasNewKey = key !== sessionStorage.getItem(KEY);
      const isDeclined = cancelledBefore !== cancelledKeyDialogs;
      if (!hasNewKey && (isDeclined || !(await askForKey(reason)))) throw new Error(reason);
    }
  }
}

export async function get(path, query = {}, options = {}) {
  return (await call("GET", withQuery(path, query), options)).content;
}

export const withQuery = (path, query) => `${path}?${new URLSearchParams(given(query))}`;

export function formData(fields) {
  const data = new FormData();
  for (const [name, value] of given(fields))
    data.append(name, typeof value === "string" ? value : JSON.stringify(value));
  return data;
}

const given = (fields) => Object.entries(fields).filter(([, value]) => value != null && value !== "");

/** Built on XMLHttpRequest, which unlike fetch reports an upload's progress. */
async function send(method, path, key, { body, asBytes, signal, onProgress }) {
  signal?.throwIfAborted();
  const request = new XMLHttpRequest();
  const abort = () => request.abort();
  request.open(method, path.replace(/^\//, ""));
  request.responseType = "arraybuffer";
  if (key) request.setRequestHeader("Authorization", `Bearer ${key}`);
  if (typeof body === "string") request.setRequestHeader("Content-Type", "application/json");
  if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
  signal?.addEventListener("abort", abort);
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(body);
  });
  signal?.removeEventListener("abort", abort);
  signal?.throwIfAborted();
  if (!request.status) throw new Error("The gateway cannot be reached.");
  const header = (name) => request.getResponseHeader(name);
  const json = () => JSON.parse(new TextDecoder().decode(request.response));
  if (request.status < 300) return { content: asBytes || request.status === 204 ? request.response : json(), header };
  if (!header("Content-Type")?.includes("problem+json"))
    throw new Error(`The gateway answered HTTP ${request.status}.`);
  const { code, detail } = json();
  throw Object.assign(new Error(detail), { code, status: request.status });
}

/** Opens the key's dialog, and resolves to whether a key was accepted. */
export function askForKey(reason) {
  if (!state.keyDialog) changed(state, { keyDialog: { reason, draft: "", error: "", ...Promise.withResolvers() } });
  return state.keyDialog.promise;
}

/** A key is tried before it is kept, so that a typo does not replace one that works. */
export async function tryKey(dialog) {
  const key = dialog.draft.trim();
  const notAccepted = "That key was not accepted.";
  if (!/^[ -~]+$/.test(key)) return changed(dialog, { error: notAccepted });
  try {
    await send("GET", "v1/model", key, {});
  } catch (error) {
    return changed(dialog, { error: error.code === "unauthorized" ? notAccepted : error.message });
  }
  if (dialog !== state.keyDialog) return;
  sessionStorage.setItem(KEY, key);
  closeKeyDialog(true);
}

export function closeKeyDialog(isAccepted = false) {
  if (!isAccepted) cancelledKeyDialogs += 1;
  state.keyDialog?.resolve(isAccepted);
  changed(state, { keyDialog: null });
}

export function forgetKey() {
  sessionStorage.removeItem(KEY);
  closeKeyDialog();
}
