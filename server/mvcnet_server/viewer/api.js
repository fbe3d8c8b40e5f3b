// The gateway's public API. Paths are relative, so that a proxy may serve it below a prefix.

import { byId, element } from "./dom.js";

let asking = null;

export const hasKey = () => Boolean(sessionStorage.getItem("key"));

/** Built on XMLHttpRequest, which unlike fetch reports an upload's progress. */
export async function call(method, path, { body, type = "json", onProgress } = {}) {
  for (;;) {
    const key = sessionStorage.getItem("key");
    const reply = await send(method, path.replace(/^\//, ""), body, key, onProgress);
    const text = () => new TextDecoder().decode(reply.response);
    if (reply.status < 300) {
      const content = type === "json" && reply.response.byteLength ? JSON.parse(text()) : reply.response;
      return { content, header: (name) => reply.getResponseHeader(name) };
    }
    const isProblem = reply.getResponseHeader("Content-Type")?.includes("problem+json");
    const problem = isProblem ? JSON.parse(text()) : { detail: `The gateway answered HTTP ${reply.status}.` };
    if (!["unauthorized", "read_only_key"].includes(problem.code)) throw new Error(problem.detail);
    if (key === sessionStorage.getItem("key") && !(await askForKey(problem.detail))) {
      throw new Error(problem.detail);
    }
  }
}

function send(method, path, body, key, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, path);
    request.responseType = "arraybuffer";
    if (key) request.setRequestHeader("Authorization", `Bearer ${key}`);
    if (typeof body === "string") request.setRequestHeader("Content-Type", "application/json");
    if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onload = () => resolve(request);
    request.onerror = () => reject(new Error("The gateway cannot be reached."));
    request.send(body);
  });
}

function askForKey(reason) {
  const dialog = byId("key-dialog");
  asking ??= new Promise((resolve) => {
    byId("key-reason").textContent = hasKey() ? reason : "This gateway needs an API key.";
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue) sessionStorage.setItem("key", byId("key").value.trim());
      byId("key").value = "";
      asking = null;
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  });
  return asking;
}

export function form(fields) {
  const data = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (value != null) data.append(name, typeof value === "string" ? value : JSON.stringify(value));
  }
  return data;
}

/** An <img> cannot send the key, so the picture is fetched. */
export function picture(path, properties) {
  const image = element("img", properties);
  image.onload = () => URL.revokeObjectURL(image.src);
  call("GET", path, { type: "bytes" }).then(
    ({ content }) => (image.src = URL.createObjectURL(new Blob([content], { type: "image/png" }))),
    (error) => (image.alt = error.message),
  );
  return image;
}
