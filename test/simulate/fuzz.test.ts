import fc from 'fast-check';
import { expect, test } from 'vitest';
import { TokenweirError } from '../../src/errors.js';
import { reportContent } from '../../src/simulate/report/content.js';
import { renderText } from '../../src/simulate/report/text.js';
import { simulate } from '../../src/simulate/simulate.js';
import { UNITS } from '../../src/simulate/traffic.js';
import { NOON_MS, type Row, read, rowsOf } from './support.js';

const iso = (ms: number) => new Date(ms).toISOString();

const TIMES: ((ms: number) => string)[] = [
  iso,
  (ms) => iso(ms).replace('T', ' ').slice(0, -1),
  (ms) => iso(ms + 7 * 3_600_000).replace('Z', '+07:00'),
  (ms) => iso(ms).replace(/^(\d+)-(\d+)-(\d+)T/, '$3.$2.$1 '),
  (ms) => String(ms),
  (ms) => String(ms / 1000),
  (ms) => `${ms}000000`,
];
const COUNTS: ((count: number) => string)[] = [
  String,
  (count) => count.toFixed(1),
  ...['en-US', 'en-IN', 'fr-FR', 'de-CH'].map((locale) => (count: number) => count.toLocaleString(locale)),
];

const rows = fc.uniqueArray(
  fc.tuple(
    fc.nat(5e8),
    fc.nat(3e6),
    fc.constantFrom('a', 'ทีม', 'x, y', 'say "hi"', '#ops', 'a;b', 'Total', '👩‍🔧'),
  ),
  { minLength: 1, maxLength: 12, selector: ([ms]) => ms },
);

const style = fc.record({
  time: fc.constantFrom(...TIMES),
  count: fc.constantFrom(...COUNTS),
  delimiter: fc.constantFrom(',', ';', '\t', '|', 'json'),
  order: fc.shuffledSubarray([0, 1, 2], { minLength: 3 }),
  lineEnd: fc.constantFrom('\n', '\r\n', '\r', '\n\n'),
  opening: fc.constantFrom('', '\ufeff', 'March traffic\n\n'),
});

const files = fc.tuple(rows, style).map(([calls, { time, count, delimiter, order, lineEnd, opening }]) => {
  const names = ['Timestamp', 'total_tokens', 'TENANT'];
  const records = calls.map(([ms, amount, tenant]) => [time(NOON_MS + ms), count(amount), tenant]);
  const quote = (cell: string) =>
    cell.includes(delimiter) || cell.includes('"') ? `"${cell.replaceAll('"', '""')}"` : cell;
  const lines =
    delimiter === 'json'
      ? records.map((cells) => JSON.stringify(Object.fromEntries(order.map((at) => [names[at], cells[at]]))))
      : [names, ...records].map((cells) => order.map((at) => quote(cells[at])).join(delimiter));
  return { calls: calls as Row[], text: opening + lines.join(lineEnd) };
});

test('however a file is spelt and cut into chunks, it gives the calls that were written', async () => {
  const property = fc.asyncProperty(
    files,
    fc.integer({ min: 1, max: 200 }),
    async ({ calls, text }, chunkBytes) => {
      const { traffic } = await read(text, {}, chunkBytes);
      expect(rowsOf(traffic)).toEqual(calls.toSorted(([a], [b]) => a - b));
    },
  );
  await fc.assert(property, { seed: 9, numRuns: 200 });
});

test.each(['csv', 'jsonl'])('a long %s file keeps its line numbers across chunks', async (format) => {
  const line = (tokens: string) =>
    format === 'csv' ? `${NOON_MS},${tokens}` : `{"time":${NOON_MS},"tokens":"${tokens}"}`;
  const lines = [
    format === 'csv' ? 'time,tokens' : line('1'),
    ...Array(30_000).fill(line('12')),
    line('many'),
  ];
  await expect(read(lines.join('\r\n'), {}, 1001)).rejects.toThrow(/^Line 30002: "many"/);
});

const SCRAPS = [
  '"',
  ',',
  ';',
  '\n',
  '\r',
  '\0',
  '{',
  '}',
  '-',
  '.',
  ':',
  'e999',
  'e-999',
  '9'.repeat(30),
  'NaN',
  '__proto__',
  '\x1b[2J',
  ',cost',
  ',model',
];

const damage = fc.array(
  fc.tuple(
    fc.nat(),
    fc.nat(12),
    fc.oneof(fc.constantFrom('', ...SCRAPS), fc.string({ unit: 'binary', maxLength: 3 })),
  ),
  { minLength: 1, maxLength: 4 },
);
const damaged = fc.tuple(files, damage).map(([{ text }, edits]) =>
  edits.reduce((result, [place, length, scrap]) => {
    const at = place % (result.length + 1);
    return result.slice(0, at) + scrap + result.slice(at + (length > 6 ? 0 : length));
  }, text),
);

test('a damaged file gives a clear error or sound figures', async () => {
  const outcomes = { read: 0, refused: 0 };
  const input = fc.oneof(
    { arbitrary: damaged, weight: 9 },
    { arbitrary: fc.uint8Array().map(Buffer.from), weight: 1 },
  );
  const unit = fc.constantFrom('tokens', 'tokens', 'requests', ...UNITS);
  const property = fc.asyncProperty(
    input,
    unit,
    fc.boolean(),
    fc.boolean(),
    async (text, unit, skipBadRows, search) => {
      const reading = await read(text, { unit, skipBadRows }).catch((error) => error);
      if (reading instanceof Error) {
        outcomes.refused++;
        expect(reading).toBeInstanceOf(TokenweirError);
        expect(reading.message).not.toMatch(/\p{Cc}/u);
        return;
      }
      outcomes.read++;
      const results = simulate(reading.traffic, {
        unit,
        limit: search ? undefined : 1e6,
        per: '1m',
        maxWaitMs: 5000,
      });
      JSON.stringify(results, (_, value) => {
        if (typeof value === 'number') expect(value >= 0 && value < Infinity).toBe(true);
        return value;
      });
      expect(renderText(reportContent(results, { name: 'file', columns: reading.columns }))).not.toMatch(
        /[^\P{Cc}\n]/u,
      );
    },
  );
  await fc.assert(property, { seed: 9, numRuns: 400 });
  expect(Math.min(outcomes.read, outcomes.refused)).toBeGreaterThan(60);
});

test.each([' ', '1', ',', '(', '"', '1,', '1:', 'a.', '\n'])(
  'a long run of %j ends in an answer',
  async (piece) => {
    const run = piece.repeat(100_000);
    for (const text of [`${run}x`, `time,tokens\n"${run}x",1`, `time,tokens\n${NOON_MS},"${run}x"`]) {
      await expect(read(text)).rejects.toBeInstanceOf(TokenweirError);
    }
  },
);
