// Makes up a provider and a workload from a seed. Nothing here is known to the code under test.

export type Random = () => number;

/** Numbers in [0, 1) that depend only on the seed: a counter, put through an integer hash. */
export function seeded(seed: number): Random {
  let counter = Math.imul(seed, 0x2c1b3c6d);
  return () => {
    counter = (counter + 0x9e3779b9) | 0;
    let bits = Math.imul(counter ^ (counter >>> 16), 0x21f0aaad);
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97);
    return ((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32;
  };
}

/** A factor with a mean of 1 and a long tail. */
export function logNormal(random: Random, spread: number): number {
  const normal = Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
  return Math.exp(spread * normal - spread ** 2 / 2);
}

export interface Span {
  fromMs: number;
  untilMs: number;
}

export interface Scenario {
  seed: number;
  family: Family;
  /**
   * `fixed` windows follow the clock, and `firstHit` ones start with a call. A `weighted` one blends two fixed
   * windows and counts refusals too. Above its slots `concurrency` refuses a call, and `queue` makes it wait.
   */
  kind: 'bucket' | 'fixed' | 'firstHit' | 'sliding' | 'weighted' | 'concurrency' | 'queue' | 'none';
  unit: 'requests' | 'tokens';
  /** The calls a second that the limit allows. */
  perSecond: number;
  /** A window's length, or the time that a bucket takes to fill. */
  periodMs: number;
  /** How far into a window of the clock the run starts, as a share. */
  phase: number;
  slots: number;
  /** `body` names the limit only in a 429's body. */
  headers: 'openai' | 'anthropic' | 'ietf' | 'epoch' | 'body' | 'none';
  /** When the headers are read: as the call is let in, as it ends, or this many ms before that. */
  read: 'start' | 'end' | number;
  statesWait: boolean;
  refusalStatus: number;
  refusalDelayMs: number;
  answerMs: number;
  /** How much answers vary in length, and how much in time for one length. */
  lengthSpread: number;
  answerSpread: number;
  networkMs: number;
  isStreamed: boolean;
  /** The share of the limit that someone else uses. */
  stranger: number;
  /** The share of a bucket that is in use at the start. */
  spent: number;
  /** The same for a window. */
  spentOfWindow: number;
  /** The answer, counted from 1, whose headers say that the limit is full and resets in no time. */
  falseReading?: number;
  /** A share of calls that is refused whatever the pace, and the wait that such a refusal states. */
  faults?: Span & { share: number; waitMs?: number; status?: number };
  /** Some calls reach the provider this late. */
  late?: Span & { share: number; delayMs: number };
  /** The limit is multiplied by this. */
  change?: Span & { factor: number };
  /** Answers take this many times as long. */
  slowdown?: Span & { factor: number };
  /** The process is stopped for about this long at a time, and runs for a moment in between. */
  stallMs?: number;
  /** Calls arrive at this share of capacity, or else all at the start. */
  load: number | undefined;
  /** How many processes share the calls, and one store. */
  processes: number;
  durationMs: number;
}

const MINUTE_MS = 60_000;
const ALWAYS: Span = { fromMs: 0, untilMs: Infinity };

function draws(random: Random) {
  const pick = <const T>(...choices: T[]): T => choices[Math.floor(random() * choices.length)];
  const between = (least: number, most: number) => least * (most / least) ** random();
  const chance = (share: number) => random() < share;
  const span = (lengthMs: number): Span => {
    const fromMs = between(20_000, 50_000);
    return { fromMs, untilMs: fromMs + lengthMs };
  };
  const statedBucket = (): Partial<Scenario> => ({
    kind: 'bucket',
    periodMs: MINUTE_MS,
    unit: pick('requests', 'tokens', 'tokens'),
    headers: pick('openai', 'openai', 'anthropic'),
    statesWait: true,
  });
  const window = (): Partial<Scenario> => ({
    kind: pick('fixed', 'firstHit', 'sliding'),
    periodMs: 1000 * pick(2, 5, 7, 10, 30, 60, 60),
  });
  const silentBucket = (): Partial<Scenario> => ({
    kind: 'bucket',
    periodMs: 1000 * pick(0.5, 1, 2, 10, 60),
  });
  const namedWindow = (): Partial<Scenario> => ({
    kind: pick('fixed', 'sliding'),
    periodMs: MINUTE_MS,
    unit: pick('requests', 'tokens'),
    headers: 'body',
  });
  const queue = (): Partial<Scenario> => ({
    kind: 'queue',
    slots: pick(1, 2, 4, 8, 16),
    perSecond: between(1, 5),
    isStreamed: chance(0.5),
    answerSpread: 0.05,
    networkMs: 1,
    load: undefined,
    durationMs: 300_000,
  });
  const unlimited = (): Partial<Scenario> => ({ kind: 'none', load: 1, headers: pick('none', 'openai') });
  const anyRate = () => pick(statedBucket, silentBucket, unlimited, unlimited)();
  return {
    pick,
    between,
    chance,
    span,
    statedBucket,
    window,
    namedWindow,
    silentBucket,
    queue,
    unlimited,
    anyRate,
  };
}

/** What sets each family apart. Sizes, delays and the workload vary in all of them. */
const FAMILIES = {
  'stated bucket': (d) => ({ ...d.statedBucket(), answerMs: d.between(300, 15_000) }),
  'stated window': (d) => ({ ...d.window(), headers: d.pick('openai', 'ietf', 'epoch') }),
  stranger: (d) => ({ ...d.statedBucket(), stranger: d.between(0.1, 0.5) }),
  'stale headers': (d) => ({
    ...d.statedBucket(),
    read: d.pick('end', d.between(500, 5000)),
    answerMs: d.between(2000, 30_000),
  }),
  'one false reading': (d) => ({
    ...d.statedBucket(),
    headers: 'openai',
    spent: d.between(0.5, 0.95),
    falseReading: d.pick(1, 1, 2, 300),
  }),
  'late sockets': (d) => ({
    ...d.statedBucket(),
    late: {
      ...d.pick({ fromMs: d.between(100, 3000), untilMs: 15_000 }, d.span(15_000)),
      share: d.between(0.3, 1),
      delayMs: d.between(3000, 6000),
    },
    answerMs: d.between(300, 2000),
  }),
  'named in a 429': (d) => ({ ...d.namedWindow(), refusalDelayMs: d.pick(0, 0, 1500) }),
  'silent bucket': (d) => ({ ...d.silentBucket(), unit: d.pick('requests', 'requests', 'tokens') }),
  'silent window': (d) => ({ ...d.window(), refusalDelayMs: d.pick(0, 0, 0, 1500) }),
  'refusals count': (d) => ({ kind: 'weighted', periodMs: 1000 * d.pick(5, 10, 20), statesWait: false }),
  'open calls': (d) => ({ kind: 'concurrency', refusalStatus: d.pick(429, 503, 529), statesWait: false }),
  'random refusals': (d) => ({
    ...d.anyRate(),
    faults: { ...ALWAYS, share: d.between(0.02, 0.08), waitMs: d.chance(0.6) ? 1000 : undefined },
  }),
  'bad spell': (d) => ({
    ...d.anyRate(),
    faults: {
      ...d.pick({ ...d.span(120_000), share: 0.25 }, { ...d.span(20_000), share: 1 }),
      waitMs: d.chance(0.3) ? 1000 : undefined,
    },
    durationMs: 240_000,
  }),
  'limit changes': (d) => ({
    ...d.pick(d.statedBucket, d.silentBucket)(),
    change: d.pick({ ...d.span(60_000), factor: 0.4 }, { ...d.span(Infinity), factor: d.pick(0.5, 2) }),
    load: undefined,
  }),
  'three processes': (d) => ({ ...d.pick(d.statedBucket, d.silentBucket)(), processes: 3 }),
  'server that queues': (d) => d.queue(),
  'slow host': (d) => ({
    ...d.unlimited(),
    load: d.pick(1, 1, undefined),
    answerMs: d.between(2000, 20_000),
    slowdown: { ...d.span(d.pick(60_000, Infinity)), factor: d.between(2, 5) },
    isStreamed: d.chance(0.5),
  }),
  'random long waits': (d) => ({
    ...d.pick(d.unlimited, d.unlimited, d.unlimited, d.silentBucket)(),
    headers: d.pick('none', 'none', 'none', 'openai'),
    faults: { ...ALWAYS, share: d.between(0.02, 0.08), waitMs: d.between(3000, 30_000) },
    durationMs: 300_000,
  }),
  'slow host, even answers': (d) => ({
    kind: 'none',
    load: 1,
    answerMs: d.between(1000, 8000),
    lengthSpread: 0,
    answerSpread: d.pick(0.02, 0.06),
    slowdown: { ...d.span(d.pick(60_000, Infinity)), factor: d.between(2, 5) },
  }),
  'open calls, slow network': (d) => ({
    kind: 'concurrency',
    refusalStatus: d.pick(429, 503, 503, 529),
    statesWait: false,
    networkMs: d.between(40, 150),
    slots: d.pick(4, 8, 20, 32, 50),
    answerMs: d.between(2500, 8000),
  }),
  'spent window': (d) => ({
    ...d.window(),
    headers: d.pick('none', 'none', 'ietf'),
    spentOfWindow: d.pick(1, 1, d.between(0.5, 1)),
  }),
  'few calls a minute': (d) => ({
    kind: d.pick('bucket', 'fixed', 'sliding'),
    perSecond: d.pick(3, 5, 10, 15, 20) / 60,
    durationMs: 60 * MINUTE_MS,
    load: undefined,
  }),
  'uneven server': (d) => ({
    ...d.queue(),
    slots: d.pick(2, 3, 3, 4, 6),
    lengthSpread: d.pick(0, 0.6),
    answerSpread: d.between(0.1, 0.3),
  }),
  'stalled process': (d) => ({
    ...d.pick(d.statedBucket, d.namedWindow, d.namedWindow, d.silentBucket)(),
    stallMs: d.between(30, 600),
    // New connections wait longest on a busy machine.
    late: d.chance(0.3)
      ? { fromMs: 2000, untilMs: 30_000, share: d.between(0.3, 0.8), delayMs: d.between(1000, 5000) }
      : undefined,
  }),
  'short stated limit': (d) => ({
    kind: d.pick('bucket', 'bucket', 'fixed', 'firstHit', 'sliding'),
    periodMs: 1000 * d.pick(1, 1, 2, 5),
    headers: d.pick('openai', 'openai', 'ietf', 'epoch'),
  }),
  'high silent rate': (d) => ({
    kind: d.pick('bucket', 'bucket', 'fixed', 'firstHit', 'sliding'),
    periodMs: 1000 * d.pick(1, 2, 5, 10),
    perSecond: d.between(20, 80),
    answerMs: d.between(50, 1000),
    durationMs: 2 * MINUTE_MS,
  }),
  'random refusals, far away': (d) => ({
    ...d.pick(d.silentBucket, d.silentBucket, d.unlimited)(),
    faults: {
      ...d.pick({ ...ALWAYS, share: d.between(0.02, 0.08) }, { ...d.span(120_000), share: 0.25 }),
      waitMs: d.chance(0.5) ? 1000 : undefined,
    },
    ...d.pick({ networkMs: d.between(50, 150) }, { refusalDelayMs: d.between(300, 1500) }),
    durationMs: 240_000,
  }),
} satisfies Record<string, (d: ReturnType<typeof draws>) => Partial<Scenario>>;

export type Family = keyof typeof FAMILIES;
export const FAMILY_NAMES = Object.keys(FAMILIES) as Family[];

/** `changes` overrule what the seed draws. */
export function scenarioOf(
  seed: number,
  family = FAMILY_NAMES[seed % FAMILY_NAMES.length],
  changes: Partial<Scenario> = {},
): Scenario {
  const random = seeded(seed);
  const d = draws(random);
  const scenario: Scenario = {
    seed,
    family,
    kind: 'none',
    unit: 'requests',
    perSecond: d.between(3, 12),
    periodMs: MINUTE_MS,
    phase: random(),
    slots: Math.round(d.between(6, 40)),
    headers: 'none',
    read: 'start',
    statesWait: d.chance(0.4),
    refusalStatus: 429,
    refusalDelayMs: 0,
    answerMs: d.between(200, 5000),
    lengthSpread: 0.6,
    answerSpread: d.pick(0.1, 0.4, 0.8),
    networkMs: d.between(3, 40),
    isStreamed: d.chance(0.25),
    stranger: 0,
    spent: d.pick(0, 0, 0.75),
    spentOfWindow: 0,
    load: d.chance(0.3) ? d.between(0.6, 0.9) : undefined,
    processes: 1,
    durationMs: 180_000,
    ...FAMILIES[family](d),
    ...changes,
  };
  const { kind, periodMs, phase, slots, perSecond } = scenario;
  // At a server with slots, the one figure follows from the other.
  if (family === 'open calls, slow network') scenario.perSecond = (1000 * slots) / scenario.answerMs;
  else if (kind === 'concurrency' || kind === 'queue') scenario.answerMs = (1000 * slots) / perSecond;
  if (['fixed', 'firstHit', 'sliding', 'weighted'].includes(kind)) {
    // A window's capacity comes all at once, so the run ends as one does.
    const windows = Math.max(5, Math.ceil(scenario.durationMs / periodMs));
    scenario.durationMs =
      periodMs * (windows - (kind === 'fixed' || scenario.spentOfWindow > 0 ? phase : 0)) - 1;
  }
  return scenario;
}

export function during<T extends Span>(span: T | undefined, atMs: number): T | undefined {
  return span && atMs >= span.fromMs && atMs < span.untilMs ? span : undefined;
}
