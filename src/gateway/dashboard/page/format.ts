import type { UsageTotals } from '../../report/snapshot.js';

const whole = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat('en-US', { notation: 'compact', maximumSignificantDigits: 3 });
const USD = { style: 'currency', currency: 'USD' } as const;
const cents = new Intl.NumberFormat('en-US', USD);
const roundSum = new Intl.NumberFormat('en-US', { ...USD, trailingZeroDisplay: 'stripIfInteger' });
const fractionOfCent = new Intl.NumberFormat('en-US', { ...USD, maximumSignificantDigits: 2 });
const time = new Intl.DateTimeFormat('en-US', { timeStyle: 'medium', hourCycle: 'h23' });

export function count(value: number): string {
  return whole.format(value);
}

/** `950`, `9,500`, `95K`, `9.5M`. */
export function amount(value: number): string {
  return (value < 10_000 ? whole : compact).format(value);
}

/** A small spend never reads as none. */
export function dollars(usd: number): string {
  return (usd > 0 && usd < 0.01 ? fractionOfCent : cents).format(usd);
}

type Spend = Pick<UsageTotals, 'usd' | 'estimatedUsd' | 'unpricedCalls'>;

/** A cost that is not known never reads as none, and one that is partly known reads as `$1.20+`. */
export function spent({ usd, unpricedCalls }: Spend): string {
  if (unpricedCalls === 0) return dollars(usd);
  return usd === 0 ? 'unknown' : `${dollars(usd)}+`;
}

/** What a reader should know of a spend: the part that is an estimate, and the calls that it leaves out. */
export function spendCaveats({ estimatedUsd, unpricedCalls }: Spend): string[] {
  return [
    ...(estimatedUsd > 0 ? [`${dollars(estimatedUsd)}\u00a0estimated`] : []),
    ...(unpricedCalls > 0 ? [`${count(unpricedCalls)}\u00a0unpriced`] : []),
  ];
}

/** As people write a budget: `$50`, `$0.50`. */
export function roundDollars(usd: number): string {
  return usd < 0.01 ? dollars(usd) : roundSum.format(usd);
}

/** Rounds down, so that 100% means that nothing is left. */
export function percent(share: number): string {
  return `${count(Math.floor(share * 100 + 1e-9))}%`;
}

export function calls(value: number): string {
  return `${count(value)} ${value === 1 ? 'call' : 'calls'}`;
}

/** Each unit, with the first value that is better said in the next. */
const TIME_UNITS = [
  { name: 'ms', ms: 1, below: 1000 },
  { name: 's', ms: 1000, below: 120 },
  { name: 'min', ms: 60_000, below: 120 },
  { name: 'h', ms: 3_600_000, below: 48 },
];
const DAYS = { name: 'days', ms: 86_400_000 };

export function duration(ms: number): string {
  const unit = TIME_UNITS.find((each) => Math.round(ms / each.ms) < each.below) ?? DAYS;
  const value = ms / unit.ms;
  return `${unit.name === 's' && value < 9.95 ? value.toFixed(1) : count(value)}\u00a0${unit.name}`;
}

export function clockTime(epochMs: number): string {
  return time.format(epochMs);
}

/** `inputTokens per 1m` becomes `input tokens per minute`. */
export function limitWords(text: string): string {
  const periods: Record<string, string> = { s: 'second', m: 'minute', h: 'hour', d: 'day' };
  return text
    .replace(/\b(input|output)(?:Tokens|-tokens)\b/g, '$1 tokens')
    .replace(/\busd\b/g, 'dollars')
    .replace(/\bper ([\d.]+)([smhd])\b/g, (_, size: string, unit: string) =>
      size === '1' ? `per ${periods[unit]}` : `per ${size} ${periods[unit]}s`,
    );
}

const [HEAD_LETTERS, TAIL_LETTERS] = [80, 40];
const letters = new Intl.Segmenter();

/**
 * Cuts the middle of a very long name, and never between a letter and its marks. A hash of what was cut stands in
 * its place, so that names which differ only there still look different.
 */
export function shortened(name: string): string {
  const most = HEAD_LETTERS + 1 + TAIL_LETTERS;
  if (name.length <= most) return name;
  const parts = Array.from(letters.segment(name), ({ segment }) => segment);
  if (parts.length <= most) return name;
  let hash = 0;
  for (const character of parts.slice(HEAD_LETTERS, -TAIL_LETTERS).join(''))
    hash = (Math.imul(hash, 31) + (character.codePointAt(0) as number)) >>> 0;
  return [...parts.slice(0, HEAD_LETTERS), `…#${hash.toString(36)}…`, ...parts.slice(-TAIL_LETTERS)].join('');
}
