// Brings a region up to date in place, so that focus, selection and open folds outlive a refresh.
// Nodes are reused, so views carry no listeners: events are caught further up.

import { el } from "../shared/dom.js";

export function patch(region, ...children) {
  region.toggleAttribute("data-held", false);
  const focused = document.activeElement;
  patchChildren(region, el("div", {}, ...children));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row moved
}

/** As `patch`, unless that would take away what someone has selected or is focused on. */
export function patchGently(region, ...children) {
  const fresh = el("div", {}, ...children);
  const row = region.contains(document.activeElement) && document.activeElement.closest("[data-key]");
  const losesRow = row && ![...fresh.querySelectorAll("[data-key]")].some((each) => keyOf(each) === keyOf(row));
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(region, true);
  if (losesRow || isSelected) region.toggleAttribute("data-held", true);
  else patch(region, [...fresh.childNodes]);
}

function keyOf(node) {
  return `${node.nodeName} ${node.dataset?.key ?? ""}`;
}

function patchChildren(parent, fresh) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const old = spare.get(keyOf(node))?.shift();
    return old ? patchNode(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: fresh.data });
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
  return old;
}
