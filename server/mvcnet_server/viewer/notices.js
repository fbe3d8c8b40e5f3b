// Messages that float over the scan, where they are seen however the page is scrolled.

import { changed, state } from "./state.js";

/** Shows `{ text, isError, action }`, in place of the last notice on this topic. */
export function notify(topic, notice) {
  if (!notice.isError) dismissNews();
  state.notices.set(topic, notice);
  changed();
}

export function dismiss(topic) {
  state.notices.delete(topic);
  changed();
}

/** News lasts until the user's next step. An error stays until it is dismissed or mended. */
export function dismissNews() {
  for (const [topic, notice] of state.notices) if (!notice.isError) dismiss(topic);
}

/** Runs an action, and shows its failure after the words `failure`. */
export async function reporting(topic, failure, action) {
  dismissNews();
  dismiss(topic);
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") notify(topic, { text: `${failure} ${error.message}`, isError: true });
  }
}
