export const byId = (id) => document.getElementById(id);

/** An element. Children that are strings become text, `on…` attributes become listeners. */
export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (isPresent(value)) node.setAttribute(name, value === true ? "" : value);
  }
  return append(node, children);
}

/** Replaces a node's children. */
export function fill(node, ...children) {
  node.replaceChildren();
  return append(node, children);
}

export function button(label, onclick, attributes = {}) {
  return el("button", { type: "button", onclick, ...attributes }, label);
}

/** Copies a node's text, and gives a word for what was done. Plain HTTP has no clipboard, so there it is selected instead. */
export async function copyText(node) {
  try {
    await navigator.clipboard.writeText(node.textContent);
    return "Copied";
  } catch {
    getSelection().selectAllChildren(node);
    return "Selected";
  }
}

/** Runs `paint` once a frame at most, and less often if it is slow, so that input gets a turn. */
export function painter(paint) {
  let isDue = false;
  let restUntil = 0;
  function frame() {
    const start = performance.now();
    if (start < restUntil) return void requestAnimationFrame(frame);
    isDue = false;
    paint();
    restUntil = start + 3 * (performance.now() - start);
  }
  return () => {
    if (!isDue) requestAnimationFrame(frame);
    isDue = true;
  };
}

/** A function that calls `show` with what `read` gives, if that differs from the last time. */
export function whenChanged(read, show) {
  let shown;
  return (...given) => {
    const value = read(...given);
    if (value !== shown) show(value);
    shown = value;
  };
}

// One at a time: a spread of very many children would overflow the stack.
function append(node, children) {
  for (const child of children.flat()) if (isPresent(child)) node.append(child);
  return node;
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}
