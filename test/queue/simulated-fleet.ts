// Processes that share a store, on the manual clock. The store is the memory store's arithmetic and the real board,
// behind a network that takes time.
import { memoryStore } from 'tokenweir';
import { boardOf, hasPost, putPost, type StoredBoard } from '../../src/stores/shared/board.js';
import { behindLine } from '../../src/stores/steps.js';
import { Watchers } from '../../src/stores/watchers.js';

export function simulatedFleet(clock, latencyMs: () => number) {
  const memory = memoryStore();
  const boards = new Map<string, StoredBoard>();
  const posters = new Watchers();
  const steps = { take: 0, post: 0 };
  const delay = () => new Promise<void>((resolve) => clock.setTimer(resolve, latencyMs()));
  const isPosted = (key, line) => line !== 0 && hasPost(boards.get(key), line, clock.now());

  /** One more process's store. While it is frozen, nothing leaves or reaches it. */
  function join() {
    let thawed: Promise<void> | undefined;
    const waiting = new Map<string, (() => () => void)[]>();

    /** As in the real stores, a key's steps travel together, and one batch is out at a time. */
    async function sendBatches(key: string, batch: (() => () => void)[]) {
      await new Promise<void>((resolve) => clock.setTimer(resolve, 0));
      while (batch.length > 0) {
        const sent = batch.splice(0);
        await thawed;
        await delay();
        const replies = sent.map((apply) => apply());
        await delay();
        await thawed;
        for (const reply of replies) reply();
        await new Promise<void>((resolve) => clock.setTimer(resolve, 0));
      }
      waiting.delete(key);
    }

    const send = (key: string, apply: () => unknown) =>
      new Promise((resolve) => {
        if (!waiting.has(key)) sendBatches(key, waiting.set(key, []).get(key));
        waiting.get(key).push(() => {
          const answer = structuredClone(apply());
          return () => resolve(answer);
        });
      });

    function ledger(name) {
      const inner = memory.ledger(name, clock);
      const plain = 'settle adjust pause resume grant reset count counters writeNote claimNote readNote';
      const remote = (verb) => [verb, (key, ...rest) => send(key, () => inner[verb](key, ...rest))];
      const inspect = (key, plan, amounts, line = 0) => {
        const { statuses, denial } = inner.inspect(key, plan, amounts);
        return { statuses, denial: denial ?? (amounts && isPosted(key, line) ? behindLine() : undefined) };
      };
      return {
        ...Object.fromEntries(plain.split(' ').map(remote)),
        inspect: (key, ...rest) => send(key, () => inspect(key, ...rest)),
        take: (key, plan, asks, line = 0) =>
          send(key, () => {
            steps.take++;
            return isPosted(key, line)
              ? [inspect(key, plan, asks[0].amounts, line).denial]
              : inner.take(key, plan, asks);
          }),
        post: (key, post, advances) =>
          send(key, () => {
            steps.post++;
            if (!boards.has(key)) boards.set(key, { posts: [], totals: [] });
            const { wasPosted, isNews } = putPost(boards.get(key), post, advances, clock.now());
            if (isNews) posters.notify(key);
            return boardOf(boards.get(key), wasPosted);
          }),
        watch(key, onFreed) {
          let isWatching = true;
          const hear = async () => {
            await delay();
            await thawed;
            if (isWatching) onFreed();
          };
          const stops = [inner.watch(key, hear), posters.add(key, hear)];
          delay().then(hear);
          return () => {
            isWatching = false;
            for (const stop of stops) stop();
          };
        },
      };
    }

    return {
      store: { ledger, close: async () => {} },
      /** Returns the function that thaws it. */
      freeze() {
        let thaw: () => void;
        thawed = new Promise((resolve) => {
          thaw = resolve;
        });
        return thaw;
      },
    };
  }

  return { join, steps };
}
