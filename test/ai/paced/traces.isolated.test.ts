import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { context, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import { concurrency, memoryStore } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Call } from '../../../src/ai/call/call.js';

function callerWith(options = {}) {
  const usage = { prompt_tokens: 10, completion_tokens: 20, input_tokens: 10, output_tokens: 20 };
  const fetch = pacedFetch({ store: memoryStore(), fetch: async () => Response.json({ usage }), ...options });
  return async (model: string, path = 'chat/completions') => {
    const body = JSON.stringify({ model, max_tokens: 50, messages: [{ role: 'user', content: 'private' }] });
    return (await fetch(`http://127.0.0.1:1/v1/${path}`, { method: 'POST', body })).text();
  };
}

function registerSdk() {
  const exporter = new InMemorySpanExporter();
  trace.setGlobalTracerProvider(
    new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }),
  );
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  onTestFinished(() => {
    trace.disable();
    context.disable();
  });
  return (name: string) => exporter.getFinishedSpans().filter((span) => span.name === name);
}

test("each call's span is under its own caller's active span, also after a wait behind another's", async () => {
  const call = callerWith({ limits: { open: concurrency({ limit: 1 }) } });
  const named = registerSdk();
  const models = ['a', 'b', 'c'];
  await Promise.all(
    models.map((model) =>
      trace.getTracer('app').startActiveSpan(model, (span) => call(model).finally(() => span.end())),
    ),
  );
  const idsOf = (name: string) => named(name).map((span) => span.spanContext().spanId);
  const parentsOf = (name: string) => named(name).map((span) => span.parentSpanContext?.spanId);
  for (const model of models) expect(parentsOf(`chat ${model}`)).toEqual(idsOf(model));
  expect(parentsOf('attempt')).toEqual(models.flatMap((model) => idsOf(`chat ${model}`)));
  expect(parentsOf('wait')).toContain(idsOf('chat c')[0]);
  expect(named('chat a')[0].attributes).toMatchObject({
    'gen_ai.provider.name': 'openai',
    'gen_ai.usage.output_tokens': 20,
  });
});

test("the usage of a call to Anthropic's API is left to its SDK's span", async () => {
  const named = registerSdk();
  await callerWith()('claude', 'messages');
  const { attributes } = named('chat claude')[0];
  expect([attributes['gen_ai.provider.name'], attributes['gen_ai.usage.input_tokens']]).toEqual([
    'anthropic',
    undefined,
  ]);
});

test('the diagnostics channel gets the events of onEvent', async () => {
  const [onEvent, published] = [vi.fn(), []];
  const listener = (event) => published.push(event);
  subscribe('tokenweir:call', listener);
  onTestFinished(() => void unsubscribe('tokenweir:call', listener));
  await callerWith({ onEvent })('a');
  await callerWith()('b');
  expect(published.filter(({ model }) => model === 'a')).toEqual(onEvent.mock.calls.flat());
  expect(published.filter(({ model }) => model === 'b').map(({ type }) => type)).toEqual(['send', 'done']);
});

test('while nobody listens or traces, nothing reads the history of a call', async () => {
  const { record } = Call.prototype;
  const read = vi.fn(() => []);
  const spy = vi.spyOn(Call.prototype, 'record').mockImplementation(function (...given) {
    return Object.defineProperty(record.apply(this, given), 'waits', { get: read });
  });
  onTestFinished(() => spy.mockRestore());
  const call = callerWith();
  await call('a');
  expect(read).not.toHaveBeenCalled();
  registerSdk();
  await call('a');
  expect(read).toHaveBeenCalled();
});
