// Serves the pages, and CopilotKit's runtime: node site.js PORT LASTWORD_URL AGENT...
import { createServer } from "node:http";
import { HttpAgent } from "@ag-ui/client";
import { CopilotRuntime } from "@copilotkit/runtime/v2";
import { createCopilotNodeListener } from "@copilotkit/runtime/v2/node";
import { build } from "esbuild";

const [port, lastword, ...names] = process.argv.slice(2);
const TYPES = { js: "text/javascript", css: "text/css" };

const { outputFiles } = await build({
  entryPoints: ["ai-sdk", "ag-ui", "copilotkit", "use-chat"].map((name) => `pages/${name}.jsx`),
  bundle: true,
  splitting: true,
  format: "esm",
  jsx: "automatic",
  define: { "process.env.NODE_ENV": '"production"', LASTWORD: JSON.stringify(lastword) },
  loader: { ".woff": "empty", ".woff2": "empty", ".ttf": "empty" },
  outdir: "/",
  write: false,
});
const files = new Map(outputFiles.map((file) => [file.path, file.contents]));

const agent = (name) => [name, new HttpAgent({ url: `${lastword}/api/chat?agent=${name}` })];
const copilotkit = createCopilotNodeListener({
  runtime: new CopilotRuntime({ agents: Object.fromEntries(names.map(agent)) }),
  basePath: "/runtime",
});

const page = (name) => `<!doctype html><meta charset="utf-8">
<link rel="stylesheet" href="${name}.css"><script type="module" src="${name}.js"></script>
<main style="height: 95vh"></main>`;

createServer((request, response) => {
  const [path] = request.url.split("?");
  if (path.startsWith("/runtime")) return copilotkit(request, response);
  const isPage = files.has(`${path}.js`);
  const type = isPage ? "text/html" : (TYPES[path.split(".").pop()] ?? "text/plain");
  response.writeHead(isPage || files.has(path) ? 200 : 404, { "content-type": type });
  response.end(isPage ? page(path) : files.get(path));
}).listen(port, "127.0.0.1", () => console.log("ready"));
