import { expect, it } from 'vitest';
import { StoreFailure } from '../../src/stores/shared/backend.js';
import { Dispatcher } from '../../src/stores/shared/dispatcher.js';

it('says why a step was refused until its timeout, although the store has answered another key since', async () => {
  const refusal = new StoreFailure('The store only answers reads', { retryInMs: 60_000 });
  const backend = {
    label: 'The store',
    batchesPerCall: 1,
    connect() {},
    run: ([{ id }]) => [id === 'written' ? refusal : ['answer']],
  };
  const dispatcher = new Dispatcher(backend, { owner: 1, timeoutMs: 20 }, () => {});
  const [written, read] = await Promise.allSettled(
    ['written', 'read'].map((id) => dispatcher.submit(id, { op: 'touch' })),
  );
  expect(read.value).toBe('answer');
  expect(written.reason.message).toContain('only answers reads');
});
