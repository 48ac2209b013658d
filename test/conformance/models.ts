// Each algorithm said the slow way: whole numbers, and the whole history read again for every question.
import {
  adaptive,
  budget,
  concurrency,
  fixedWindow,
  leakyBucket,
  slidingWindow,
  tokenBucket,
  weightedWindow,
} from 'tokenweir';

export type Size = { limit: number; per: number };
/** A charge, and later what it was settled to. An overrun is a charge of its own, made when it is known. */
export type Entry = { at: number; amount: number; open: boolean };
export type History = { entries: Entry[]; changes: { at: number; delta: number }[] };

const sum = (entries: Entry[]) => entries.reduce((total, { amount }) => total + amount, 0);
const inWindow = (entries: Entry[], index: number, per: number) =>
  entries.filter(({ at }) => Math.floor(at / per) === index);

/** What a bucket holds, times `per` to stay whole. */
function level({ changes }: History, now: number, { limit, per }: Size) {
  let held = 0;
  let last = 0;
  for (const { at, delta } of [...changes, { at: now, delta: 0 }]) {
    held = Math.max(0, Math.max(0, held - (at - last) * limit) + delta * per);
    last = at;
  }
  return held;
}

const counted = { unit: 'tokens' };
const drained = (history: History, _amount: number, now: number, size: Size) =>
  level(history, now, size) === 0;
const fitsWindow = ({ entries }: History, amount: number, now: number, { limit, per }: Size) =>
  sum(inWindow(entries, Math.floor(now / per), per)) + amount <= limit;

export const models = {
  tokenBucket: {
    make: (size: Size) => tokenBucket({ ...size, ...counted }),
    fits: (history: History, amount: number, now: number, size: Size) =>
      level(history, now, size) + amount * size.per <= size.limit * size.per,
  },
  slidingWindow: {
    make: (size: Size) => slidingWindow({ ...size, ...counted }),
    fits: ({ entries }: History, amount: number, now: number, { limit, per }: Size) =>
      sum(entries.filter(({ at }) => at > now - per)) + amount <= limit,
  },
  weightedWindow: {
    make: (size: Size) => weightedWindow({ ...size, ...counted }),
    fits({ entries }: History, amount: number, now: number, { limit, per }: Size) {
      const index = Math.floor(now / per);
      const faded = sum(inWindow(entries, index - 1, per)) * (per - (now % per));
      return faded + (sum(inWindow(entries, index, per)) + amount) * per <= limit * per;
    },
  },
  fixedWindow: { make: (size: Size) => fixedWindow({ ...size, ...counted }), fits: fitsWindow },
  budget: { make: (size: Size) => budget({ ...size, ...counted }), fits: fitsWindow },
  leakyBucket: { make: (size: Size) => leakyBucket({ ...size, ...counted }), fits: drained },
  adaptive: {
    make: (size: Size) => adaptive({ ...size, ...counted, min: size.limit, max: size.limit }),
    fits: drained,
  },
  concurrency: {
    make: ({ limit }: Size) => concurrency({ limit }),
    fits: ({ entries }: History, _amount: number, _now: number, { limit }: Size) =>
      entries.filter(({ open }) => open).length < limit,
  },
};

export type Kind = keyof typeof models;
export const kinds = Object.keys(models) as Kind[];
