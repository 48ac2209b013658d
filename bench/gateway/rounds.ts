import { median, percent } from '../support/table.js';

export interface Sample {
  perSecond: number;
  /** The processor time that one call takes in the process that is measured. */
  cpuMicros: number;
}

/** V8 takes this many calls to compile the long path of one. */
const WARM_UP_CALLS = 30_000;

export async function warmUp(callForASecond: () => Promise<Sample>) {
  for (let calls = 0; calls < WARM_UP_CALLS; ) calls += (await callForASecond()).perSecond;
}

/**
 * The two take turns, so that a change in the machine's load falls on both. Returns a table's cells, as medians.
 * A first round, in which the code for this shape is compiled, is not counted.
 */
export async function compare(rounds: number, bare: () => Promise<Sample>, ours: () => Promise<Sample>) {
  const pairs: Record<'bare' | 'ours', Sample>[] = [];
  for (let round = 0; round <= rounds; round++) pairs.push({ bare: await bare(), ours: await ours() });
  const middle = (read: (pair: (typeof pairs)[0]) => number) => median(pairs.slice(1).map(read));
  return {
    'Bare, a second': Math.round(middle(({ bare }) => bare.perSecond)),
    'tokenweir, a second': Math.round(middle(({ ours }) => ours.perSecond)),
    'Of bare': percent(
      middle(({ bare, ours }) => ours.perSecond / bare.perSecond),
      0,
    ),
    'Bare, CPU µs': Math.round(middle(({ bare }) => bare.cpuMicros)),
    'tokenweir, CPU µs': Math.round(middle(({ ours }) => ours.cpuMicros)),
  };
}
