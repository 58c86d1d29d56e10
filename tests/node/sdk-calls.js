// Makes many calls at once, each as an application would. See `Call` in tests/twin/clients/sdks.py.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import { generateText, streamText } from "ai";
import OpenAI from "openai";

import { createInterface } from "node:readline";

const apiKey = "unused";
const model = "drill";
const prompt = "Hello";
const messages = [{ role: "user", content: prompt }];

const retries = (call) => (call.sdk_retries ? {} : { maxRetries: 0 });
const openai = (call) => new OpenAI({ apiKey, baseURL: `${call.url}/v1`, ...retries(call) });

const OFFICIAL = {
  async *"openai-chat"(call, options) {
    const request = { model, messages, stream: call.streamed };
    const reply = await openai(call).chat.completions.create(request, options);
    if (!call.streamed) return yield reply.choices[0].message.content;
    for await (const chunk of reply) yield chunk.choices[0].delta.content;
  },

  async *"openai-responses"(call, options) {
    const request = { model, input: prompt, stream: call.streamed };
    if (call.follow_up) {
      const first = await openai(call).responses.stream(request, options).finalResponse();
      Object.assign(request, { input: call.follow_up, previous_response_id: first.id });
    }
    const reply = await openai(call).responses.create(request, options);
    if (!call.streamed) return yield reply.output_text;
    for await (const event of reply) {
      if (event.type === "response.output_text.delta") yield event.delta;
    }
  },

  async *"anthropic-messages"(call, options) {
    const client = new Anthropic({ apiKey, baseURL: call.url, ...retries(call) });
    const request = { model, messages, max_tokens: 99, stream: call.streamed };
    const reply = await client.messages.create(request, options);
    if (!call.streamed) return yield* reply.content.map((block) => block.text);
    for await (const event of reply) {
      if (event.type === "content_block_delta") yield event.delta.text;
    }
  },

  async *gemini(call, { headers }) {
    const httpOptions = { baseUrl: call.url, headers };
    const { models } = new GoogleGenAI({ apiKey, vertexai: false, httpOptions });
    const request = { model, contents: prompt };
    if (!call.streamed) return yield (await models.generateContent(request)).text;
    for await (const chunk of await models.generateContentStream(request)) yield chunk.text;
  },
};

const AI_MODELS = {
  "openai-chat": (url) => createOpenAI({ apiKey, baseURL: `${url}/v1` }).chat(model),
  "openai-responses": (url) => createOpenAI({ apiKey, baseURL: `${url}/v1` }).responses(model),
  "anthropic-messages": (url) => createAnthropic({ apiKey, baseURL: `${url}/v1` })(model),
  gemini: (url) => createGoogleGenerativeAI({ apiKey, baseURL: `${url}/v1beta` })(model),
};

async function* vercel(call, { headers }, seen) {
  const request = {
    model: AI_MODELS[call.client.dialect](call.url),
    messages,
    headers,
    maxOutputTokens: 99,
    ...retries(call),
  };
  if (!call.streamed) return yield (await generateText(request)).text;
  const onError = ({ error }) => seen.reported.push(describe(error));
  if (call.follow_up) {
    const first = await streamText({ ...request, onError }).response;
    request.messages = [...messages, ...first.messages, { role: "user", content: call.follow_up }];
  }
  const result = streamText({ ...request, onError });
  yield* result.textStream;
  await result.text.then(undefined, () => (seen.text_rejected = true));
}

const describe = (error) =>
  error instanceof Error ? `${error.name}: ${error.message}` : JSON.stringify(error);

async function make(call) {
  const seen = { text: "", raised: null, reported: [] };
  const options = { headers: call.headers, ...(call.timeout && { timeout: call.timeout * 1000 }) };
  const loop = call.client.package === "ai" ? vercel : OFFICIAL[call.client.dialect];
  try {
    for await (const text of loop(call, options, seen)) {
      seen.text += text ?? "";
    }
  } catch (error) {
    seen.raised = describe(error);
  }
  return seen;
}

for await (const line of createInterface(process.stdin)) {
  const [, number, call] = line.match(/^(\d+) (.*)/);
  make(JSON.parse(call)).then((seen) => console.log(number, JSON.stringify(seen)));
}
