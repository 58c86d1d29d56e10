// Calls Lastword's API, and asks for the access token when it answers 401.

import { ask } from "./dialog.js";
import { el } from "./dom.js";
import { parse, stringify } from "./json.js";
import { claimsOf, keepToken, token } from "./token.js";

/** `status` is 0 if no reply came. */
export class ApiError extends Error {
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

let asking = null; // one form for all the calls that wait

/**
 * The response, if it is a success. `body` is sent as JSON. `patience` is in ms, and replaces `signal`.
 * A call that nobody asked for sets `maySignIn` to false. Its 401 is then a `signedout` event on the window.
 */
export async function api(path, { method = "GET", body, headers = {}, signal, patience, onProgress, maySignIn = true } = {}) {
  const send = onProgress ? (...given) => upload(...given, onProgress) : fetch;
  for (;;) {
    const sent = token();
    const response = await send(path, {
      method,
      signal: patience ? AbortSignal.timeout(patience) : signal,
      cache: "no-store",
      body: body && stringify(body),
      headers: {
        ...headers,
        ...(body && { "content-type": "application/json" }),
        ...(sent && { "x-lastword-token": sent }),
      },
    }).catch(unreachable);
    if (response.ok) return response;
    const error = await refusal(response);
    if (error.status !== 401) throw error;
    if (sent !== token()) continue;
    if (!maySignIn) {
      if (!asking) dispatchEvent(new Event("signedout"));
      throw error;
    }
    asking ??= askForToken(sent !== "").finally(() => (asking = null));
    if (!(await asking)) throw error;
  }
}

export async function getJson(path, options) {
  return (await api(path, options)).text().then(parse).catch(unreachable);
}

/** Saves what a protected route gives. A plain link would not carry the token. */
export async function download(url) {
  const response = await api(url);
  const [, encoded, plain] = response.headers.get("content-disposition").match(/filename\*=UTF-8''(.*)|filename="([^"]*)"$/);
  // A blob has this page's origin, so it must have no type that a browser would show.
  const href = URL.createObjectURL(new Blob([await response.blob()], { type: "application/octet-stream" }));
  el("a", { href, download: plain ?? decodeURIComponent(encoded) }).click();
  URL.revokeObjectURL(href);
}

/** A failed call in plain words: a title, and the server's own advice. */
export function explain(error) {
  const titles = {
    0: "Lastword can't be reached",
    401: "An access token is needed",
    403: "Access is refused",
    413: "That is too long",
    429: "Too many requests",
  };
  const detail = error.status === 401 ? "Try again, and sign in." : sentence(error.message);
  return { title: titles[error.status] ?? "That didn't work", detail };
}

export function sentence(text) {
  return text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
}

function unreachable() {
  throw new ApiError(0, "unreachable", "Check your connection, and that the server is running.");
}

async function refusal(response) {
  const error = (await response.json().catch(() => null))?.error;
  const message = error?.message ?? `The server answered ${response.status}.`;
  // The prefix tells a client whose error it is, which on our own page goes without saying.
  return new ApiError(response.status, error?.code, String(message).replace(/^Lastword: /, ""));
}

const hasExpired = (token) => claimsOf(token)?.exp * 1000 < Date.now();

async function askForToken(wasRefused) {
  const input = el("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*", // what a header can carry
    title: "ASCII letters, digits and punctuation, with no spaces",
  });
  const content = [
    el("p", { class: "muted" }, "Run ", el("code", {}, "lastword token"), " where Lastword runs, and paste what it prints, or the JWT that your site gave you. This browser keeps it until you sign out."),
    el("label", {}, "Access token", input),
    wasRefused && el("p", { role: "alert" }, hasExpired(token()) ? "That token has expired." : "That token was refused."),
  ];
  const isGiven = await ask("Sign in", content, "Continue");
  if (isGiven) keepToken(input.value.trim());
  return isGiven;
}

/** As `fetch`, which can't tell how much of a body has gone. `onProgress` gets that share, up to 1. */
function upload(path, { method, headers, body, signal }, onProgress) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = new XMLHttpRequest();
    let [reply, passed] = [null, 0];
    const cancel = () => {
      reply = null;
      request.abort();
    };
    const stream = new ReadableStream({ start: (controller) => (reply = controller), cancel });
    function pass() {
      const text = request.responseText;
      if (text.length > passed) reply?.enqueue(new TextEncoder().encode(text.slice(passed)));
      passed = text.length;
    }
    function fail() {
      reject(new Error("the request failed"));
      reply?.error();
    }
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onreadystatechange = () => {
      const { readyState, status } = request;
      if (readyState === request.HEADERS_RECEIVED) resolve(new Response(status === 204 ? null : stream, { status }));
      else pass();
    };
    Object.assign(request, { onprogress: pass, onload: () => reply?.close(), onerror: fail, onabort: fail });
    signal?.addEventListener("abort", () => request.abort());
    request.open(method, path);
    for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
    request.send(body);
  });
}
