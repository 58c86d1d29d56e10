// The access token. It lasts until Sign out, for every page and tab of this Lastword.
// It is no cookie, since a browser would send that to every other port of the same host.

const KEY = `lastword:token:${new URL("../..", import.meta.url).pathname}`;
let unstored = ""; // where storage is off or full

export function token() {
  try {
    return unstored || (localStorage.getItem(KEY) ?? "");
  } catch {
    return "";
  }
}

export function keepToken(text) {
  try {
    unstored = "";
    if (text) localStorage.setItem(KEY, text);
    else localStorage.removeItem(KEY);
  } catch {
    unstored = text;
  }
  dispatchEvent(new Event("token"));
}

/** Those of a JWT, unchecked, and so only for show. Null for any other token. */
export function claimsOf(token) {
  try {
    const payload = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    return JSON.parse(new TextDecoder().decode(Uint8Array.from(payload, (character) => character.charCodeAt(0))));
  } catch {
    return null;
  }
}

/** The link that `lastword serve` prints has the token in its fragment, which no server sees. */
async function takeLink() {
  const given = /^#token=([\w.~+/=-]+)$/.exec(location.hash)?.[1];
  if (!given) return false;
  history.replaceState(history.state, "", location.pathname + location.search);
  // Any site can link here, and must not replace a sign-in with a token or a user of its own.
  const reply = await fetch("api/streams?limit=1", { headers: { "x-lastword-token": given } }).catch(() => null);
  if (reply?.status !== 401) keepToken(given);
  return true;
}

addEventListener("hashchange", async () => (await takeLink()) && location.reload());
// Another tab has signed in or out. What one user had open is not for the next.
addEventListener("storage", ({ key, oldValue, newValue }) => key === KEY && !(oldValue && newValue) && location.reload());
await takeLink();
