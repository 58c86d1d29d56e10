// The calls that Node's SDKs make in their own way: `fetch` streams uploads, and follows redirects.
import { createHash } from "node:crypto";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";

import { script } from "./script.js";

const apiKey = "a-key";
const file = new File([new Uint8Array(9 << 20).fill(7)], "a.bin", { type: "audio/mpeg" });
const digest = (bytes) => createHash("sha256").update(new Uint8Array(bytes)).digest("hex");
const bodyOf = async (reply) => digest(await (await reply).arrayBuffer());

async function download(google) {
  const folder = await mkdtemp(join(tmpdir(), "lastword-test-"));
  const downloadPath = join(folder, "a.bin");
  try {
    await google.files.download({ file: "files/f1", downloadPath });
    return digest(await readFile(downloadPath));
  } finally {
    await rm(folder, { recursive: true });
  }
}

await script(async ({ url }) => {
  const openai = new OpenAI({ apiKey, baseURL: `${url}/v1` });
  const anthropic = new Anthropic({ apiKey, baseURL: url });
  const google = new GoogleGenAI({ apiKey, httpOptions: { baseUrl: url } });
  const fileSearchStoreName = "fileSearchStores/s";
  return [
    (await openai.files.create({ file, purpose: "batch" })).id,
    (await openai.audio.transcriptions.create({ file, model: "m" })).text,
    await bodyOf(openai.files.content("f1")),
    await bodyOf(openai.audio.speech.create({ model: "m", voice: "ash", input: "a" })),
    (await anthropic.files.upload({ file })).id,
    await Array.fromAsync(await anthropic.messages.batches.results("b1")),
    (await google.files.upload({ file })).sha256Hash,
    (await google.fileSearchStores.uploadToFileSearchStore({ fileSearchStoreName, file })).name,
    await download(google),
  ];
});
