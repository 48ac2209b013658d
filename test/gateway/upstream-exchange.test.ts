import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { UpstreamExchange } from '../../src/gateway/proxy/upstream-exchange.js';

function exchangeOf(overrides = {}) {
  const heard: string[] = [];
  const receiver = {
    onHead() {},
    onData: (chunk) => heard.push(String(chunk)),
    onEnd: () => heard.push('end'),
    onError: (error) => heard.push(error.message),
    ...overrides,
  };
  const controller = { abort: vi.fn() } as never;
  const exchange = new UpstreamExchange(receiver, { set() {}, tenant: '' }, () => {});
  exchange.onRequestStart(controller);
  exchange.onResponseStart(controller, 200, {});
  const arrive = (...chunks: string[]) => {
    for (const chunk of chunks) exchange.onResponseData(controller, Buffer.from(chunk));
  };
  return { exchange, controller, arrive, heard };
}

test('chunks that come together go on together, and none waits for a later one', async () => {
  const { exchange, arrive, heard } = exchangeOf();
  arrive('a', 'b');
  await nextTurn();
  expect(heard).toEqual(['ab']);
  arrive('c', 'd');
  exchange.onResponseEnd();
  expect(heard).toEqual(['ab', 'cd', 'end']);
});

test('what came before a break goes on before it', () => {
  const { exchange, controller, arrive, heard } = exchangeOf();
  arrive('a');
  exchange.onResponseError(controller, new Error('reset'));
  expect(heard).toEqual(['a', 'reset']);
});

test('a fault while a chunk is passed on ends the attempt, and not the process', async () => {
  const onData = () => {
    throw new Error('fault');
  };
  const { controller, arrive, heard } = exchangeOf({ onData });
  arrive('a');
  await nextTurn();
  expect(heard).toEqual(['fault']);
  expect(controller.abort).toHaveBeenCalledOnce();
});
