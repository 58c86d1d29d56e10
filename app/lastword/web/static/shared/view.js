// A view is plain data that describes elements: `{tag, props, children}`, or a string or number for text.
// `patch` changes only what differs, so a node keeps its focus, selection, open fold and half-made click.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = ["svg", "path", "rect", "line"];
const shown = new WeakMap(); // each element's props

/** `on…` props are listeners, `style` is an object, and `value` and `checked` are an input's state. */
export function h(tag, props = {}, ...children) {
  return { tag, props, children: children.flat().filter(Boolean) };
}

/** A view gets the node that is in its place. In a list whose views each have a `data-key`, it gets the one with that key. */
export function patch(parent, ...views) {
  const focused = document.activeElement;
  patchChildren(parent, views.flat().filter(Boolean));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row moved
}

/** Makes these its children. Those that are in order already are not moved. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patchChildren(parent, views) {
  if (views[0]?.props?.["data-key"] !== undefined) arrangeByKey(parent, views);
  let node = parent.firstChild;
  for (const view of views) {
    const isText = typeof view !== "object";
    if (!node || (isText ? !(node instanceof Text) : node.localName !== view.tag)) {
      const made = isText ? new Text() : create(view.tag);
      parent.insertBefore(made, node);
      node?.remove();
      node = made;
    }
    if (isText) patchText(node, String(view));
    else patchElement(node, view);
    node = node.nextSibling;
  }
  while (node && parent.lastChild !== node) parent.lastChild.remove();
  node?.remove();
}

function arrangeByKey(parent, views) {
  const old = new Map([...parent.childNodes].map((node) => [shown.get(node)?.["data-key"], node]));
  arrange(parent, views.map(({ tag, props }) => old.get(props["data-key"]) ?? create(tag)));
}

function create(tag) {
  return SVG_TAGS.includes(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function patchText(node, text) {
  if (node.data === text) return;
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

function patchElement(node, { props, children }) {
  const before = shown.get(node) ?? {};
  shown.set(node, props);
  patchChildren(node, children); // first, since an option's `value` is its text until it is given another
  for (const name in { ...before, ...props }) {
    const value = props[name];
    if (name === "checked") node.checked = Boolean(value);
    else if (value === before[name]) continue;
    else if (name === "value") node.value === value || (node.value = value ?? "");
    else if (name === "style") Object.assign(Object.assign(node.style, { cssText: "" }), value);
    else if (name.startsWith("on")) node[name] = value ?? null;
    else if (value === undefined || value === null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
}
