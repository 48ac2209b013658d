import { AsyncLocalStorage } from 'node:async_hooks';
import { concurrency, createLimiter } from 'tokenweir';
import { expect, it } from 'vitest';
import { rig } from './ai/paced/rig.js';

it("runs each scheduled task in its own caller's async context", async () => {
  const limiter = createLimiter({ limits: { open: concurrency({ limit: 1 }) } });
  const context = new AsyncLocalStorage();
  const users = ['ann', 'bo', 'cy'];
  const seen = users.map((user) =>
    context.run(user, () => limiter.schedule('k', 1, () => context.getStore())),
  );
  expect(await Promise.all(seen)).toEqual(users);
});

it("sends each call, and tells of it, in its own caller's async context", async () => {
  const context = new AsyncLocalStorage();
  const seen = [];
  const { chat, finish, sandbox } = rig(
    {
      limits: { open: concurrency({ limit: 1 }) },
      fetch: (url, init) => {
        seen.push([JSON.parse(init.body).user, context.getStore()]);
        return sandbox.fetch(url, init);
      },
      onEvent: ({ tenant }) => seen.push([tenant, context.getStore()]),
    },
    { faults: [undefined, 503, 429] },
  );
  await finish(
    Promise.all([...'abcd'].map((name) => context.run(name, () => chat({ user: name, tenant: name })))),
  );
  expect(seen.length).toBeGreaterThan(20);
  expect(seen.filter(([owner, found]) => owner !== found)).toEqual([]);
});
