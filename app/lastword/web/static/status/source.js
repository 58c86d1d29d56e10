// What the URL asks for, read from /api/streams.

import { ApiError, getJson } from "../shared/api.js";
import { FILTERS, OTHER_MODELS, chosenWindow, value, values } from "./place.js";

const PAGE = 20;
const STREAM_ID = /^[0-9a-f]{24}$/i;

const read = (path) => getJson(`api/streams${path}`, { patience: 30_000 });

/** For each choice of requests in the list, the API's filter. */
const MARKS = {
  troubled: "troubled",
  rescued: "rescued",
  rescuable: "rescuable",
  silent: "silent_failure",
  silence: "left_in_silence",
  unaudited: "unaudited",
  all: null,
};

/** Either {stream, captures} or {summary, page}. */
export async function load() {
  if (value("stream")) return withCaptures(await readStream(value("stream")));
  const summary = await read(`/summary?${withFilters(new URLSearchParams({ window: chosenWindow() }))}`);
  const page = await (value("q") ? search(value("q").trim()) : read(`?${listQuery(summary.steps[0].start)}`));
  return { summary, page };
}

export async function withCaptures(stream) {
  return { stream, captures: (await read(`/${stream.id}/captures`)).attempts };
}

/** Which requests the list has: one of the keys of MARKS. */
export function shown() {
  if (Object.hasOwn(MARKS, value("show"))) return value("show");
  return value("outcome") === null ? "troubled" : "all";
}

async function readStream(id) {
  if (!STREAM_ID.test(id)) throw new ApiError(400, "unknown_stream", "A stream id has 24 hex digits.");
  return read(`/${id}`);
}

async function search(text) {
  const query = pageQuery();
  query.set("request_id", text);
  const page = await read(`?${query}`);
  if (page.streams.length || !STREAM_ID.test(text)) return page;
  try {
    return { streams: [await readStream(text)], next: null };
  } catch (error) {
    if (error.code === "unknown_stream") return page;
    throw error;
  }
}

function pageQuery() {
  return new URLSearchParams({ limit: PAGE, ...(value("before") && { before: value("before") }) });
}

function withFilters(query) {
  for (const name of FILTERS) for (const each of values(name)) query.append(name, each);
  return query;
}

function listQuery(since) {
  const query = withFilters(pageQuery());
  query.set("since", since);
  if (query.get("model") === OTHER_MODELS) {
    query.delete("model");
    query.set("other_model", true);
  }
  if (MARKS[shown()]) query.set(MARKS[shown()], true);
  return query;
}
