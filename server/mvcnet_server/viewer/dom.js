// Draws descriptions of elements into the page. Text goes in as text, never as markup.
//
// Elements are changed in place, so that drawing disturbs neither the focus nor the caret.

const drawnFrom = new WeakMap();

/** Describes an element, as "tag.class". A `key` keeps its identity among its siblings. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const own = classes.length ? { className: classes.filter(Boolean).join(" ") } : {};
  return { tag, properties: { ...own, ...properties }, children };
}

/** Whether a mouse event is the second of a double click, which may land on what the first has uncovered. */
export const isRepeat = (event) => event.detail > 1;

/** A button that runs `action` once for a click or a double click. */
export function button(text, action, properties = {}) {
  const onclick = (event) => isRepeat(event) || action();
  return h("button", { type: "button", onclick, ...properties }, text);
}

/** A form that runs `action` in place of being sent. */
export function form(selector, action, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    action();
  };
  return h(selector, { onsubmit }, ...children);
}

/** A list to choose from. `options` are pairs of a value and its text. */
export function choice(ariaLabel, value, options, choose) {
  const items = options.map(([each, text]) => h("option", { value: each, selected: each === value }, text));
  return h("select", { ariaLabel, onchange: ({ target }) => choose(target.value) }, items);
}

/** Makes `parent` hold `children`: descriptions, text, lists of them, or false for nothing. */
export function draw(parent, children) {
  const wanted = keyed(children);
  const nodes = new Map([...parent.childNodes].map((node) => [drawnFrom.get(node)?.key, node]));
  for (const [key, node] of nodes) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = nodes.get(key) ?? (child.tag ? document.createElement(child.tag) : new Text());
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (child.tag) update(node, child);
    else if (node.data !== String(child)) node.data = child;
    drawnFrom.set(node, { key, properties: child.properties });
  }
}

function keyed(children, path = "", found = new Map()) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) keyed(child, `${path}${index}.`, found);
    else if (child) found.set(`${path}${child.properties?.key ?? `#${index}`} ${child.tag}`, child);
  });
  return found;
}

function update(node, { properties, children }) {
  const { key, drawn, ...own } = properties;
  const before = drawnFrom.get(node)?.properties ?? {};
  for (const name of Object.keys(before)) {
    if (name in node && !(name in own)) node[name] = typeof node[name] === "string" ? "" : null;
  }
  for (const [name, value] of Object.entries(own)) {
    // The user changes these too, so they are compared with the element itself.
    const last = ["value", "selected", "checked"].includes(name) ? node[name] : before[name];
    if (last !== value) node[name] = value;
  }
  draw(node, children);
  drawn?.(node);
}

/** A modal dialog, which is open for as long as it is drawn. */
export function dialog(selector, ariaLabel, onclose, ...children) {
  const drawn = (node) => node.open || node.dataset.wasShown || show(node);
  return h(selector, { ariaLabel, onclose, drawn }, ...children);
}

function show(node) {
  node.dataset.wasShown = true;
  node.showModal();
}
