// A short conversation, in text and audio, with each of the SDKs' Realtime and Live clients.
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";
import { OpenAIRealtimeWebSocket } from "openai/realtime/websocket";
import { OpenAIRealtimeWS } from "openai/realtime/ws";

import { script } from "./script.js";

function realtime(Client, { url, key, audio, closer }) {
  const seen = [];
  const live = new Client({ model: "m" }, new OpenAI({ apiKey: key, baseURL: `${url}/v1` }));
  live.on("event", (event) => seen.push(event));
  live.on("session.created", () => {
    const item = { type: "message", role: "user", content: [{ type: "input_text", text: "Grüße" }] };
    live.send({ type: "conversation.item.create", item });
    live.send({ type: "input_audio_buffer.append", audio });
    live.send({ type: "response.create" });
  });
  live.on("response.done", () => closer === "client" && live.close());
  return new Promise((resolve, reject) => {
    live.on("error", reject);
    live.socket.addEventListener("close", ({ code, reason }) => resolve([seen, code, reason]));
  });
}

async function gemini({ url, key, audio, closer }) {
  const seen = [];
  const { promise, resolve, reject } = Promise.withResolvers();
  const google = new GoogleGenAI({ apiKey: key, httpOptions: { baseUrl: url } });
  const callbacks = {
    onmessage(message) {
      seen.push(message);
      if (message.serverContent?.turnComplete && closer === "client") live.close();
    },
    onerror: reject,
    onclose: ({ code, reason }) => resolve([seen, code, reason]),
  };
  const live = await google.live.connect({ model: "m", callbacks });
  live.sendRealtimeInput({ audio: { data: audio, mimeType: "audio/pcm;rate=16000" } });
  live.sendClientContent({ turns: "Grüße" });
  return promise;
}

const CLIENTS = {
  "node-realtime": (call) => realtime(OpenAIRealtimeWS, call),
  "browser-realtime": (call) => realtime(OpenAIRealtimeWebSocket, call),
  "node-gemini": gemini,
};

await script((call) => CLIENTS[call.client](call));
