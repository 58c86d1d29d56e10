import { token } from "../shared/token.js";

/** "Try it out" uses the pages' sign-in, unless Authorize was given another. */
function requestInterceptor(request) {
  const { headers, url } = request;
  const isOurs = new URL(url, location).origin === location.origin;
  if (isOurs && token() && !headers.Authorization) headers["x-lastword-token"] ??= token();
  return request;
}

const domNode = document.getElementById("api");
SwaggerUIBundle({ domNode, url: domNode.dataset.url, deepLinking: true, validatorUrl: null, requestInterceptor });
