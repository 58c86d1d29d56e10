import { button, el, fill } from "./dom.js";
import { claimsOf, keepToken, token } from "./token.js";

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
    signedIn(),
  );
}

function signedIn() {
  function leave() {
    keepToken("");
    location.reload();
  }
  function show() {
    const claims = claimsOf(token());
    const who = [claims?.name, claims?.email, claims?.sub].find((claim) => claim && typeof claim === "string") ?? "operator";
    fill(name, who).title = `Signed in as ${who}`;
    node.hidden = !token();
  }
  const name = el("bdi");
  const node = el("div", { class: "signed-in" }, name, button("Sign out", leave, { class: "quiet" }));
  for (const change of ["token", "storage"]) addEventListener(change, show);
  show();
  return node;
}
