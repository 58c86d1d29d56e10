import { button, el } from "./dom.js";
import { keepToken, token } from "./token.js";

const PAGES = { Status: "./", Chat: "chat", API: "docs" }; // relative, as is every address, for `root_path`

export function header(current) {
  const links = Object.entries(PAGES).map(([name, href]) =>
    el("a", { href, "aria-current": name === current && "page" }, name),
  );
  const icon = el("img", { src: "static/shared/icon.svg", alt: "", width: 24, height: 24 });
  return el(
    "header",
    { class: "site-header" },
    el("span", { class: "brand" }, icon, "Lastword"),
    el("nav", { "aria-label": "Pages" }, links),
    signOut(),
  );
}

function signOut() {
  function leave() {
    keepToken("");
    location.reload();
  }
  const node = button("Sign out", leave, { class: "quiet", hidden: !token() });
  for (const change of ["token", "storage"]) addEventListener(change, () => (node.hidden = !token()));
  return node;
}
