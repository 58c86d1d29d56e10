/** As `fetch`, which can't tell how much of a body has gone. `onProgress` gets that share, up to 1. */
export function upload(path, { method, headers, body, signal }, onProgress) {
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
