import { z } from 'zod';
import { TokenweirError } from '../../errors.js';
import { parseDuration } from '../../time/duration.js';
import { type Instant, parseInstant } from '../../time/instant.js';
import { HASH_PREFIX } from '../registry/key-hash.js';

// The kinds of value in the file. Each is read from text, and says what it expects without quoting what came.

type Field<Value> = z.ZodType<Value, unknown>;

function expecting(expected: string): { error(issue: { input?: unknown }): string } {
  return {
    error: ({ input }) => (input === undefined ? `is missing: give ${expected}` : `must be ${expected}`),
  };
}

/** Gives JSON the form that the file's YAML is parsed into: every object a `Map`, and every scalar text. */
export function fromJson(json: unknown): unknown {
  // In the file, 1.234 is refused because it could mean 1234. In JSON it cannot, so it becomes 1.2340.
  if (typeof json === 'number') return String(json).replace(/\.\d{3}$/, '$&0');
  if (typeof json === 'boolean') return String(json);
  if (typeof json !== 'object' || json === null) return json;
  if (Array.isArray(json)) return json.map(fromJson);
  return new Map(Object.entries(json).map(([name, each]) => [name, fromJson(each)]));
}

/** One problem for each wrong field, also where several are unknown. */
export function problemsIn({ issues }: z.ZodError): { path: PropertyKey[]; message: string }[] {
  return issues.flatMap(({ path, message, ...issue }) =>
    issue.code === 'unrecognized_keys'
      ? issue.keys.map((key) => ({ path: [...path, key], message }))
      : [{ path, message }],
  );
}

/** `read` gives `undefined` for text that is not what is expected. */
export function value<Value>(expected: string, read: (text: string) => Value | undefined): Field<Value> {
  return z.string(expecting(expected)).transform((text, context) => {
    const result = text === '' ? undefined : read(text);
    if (result === undefined) context.addIssue(`must be ${expected}`);
    return result as Value;
  });
}

/** Runs one of the library's own checks, and reports its error against the field in hand. */
export function checked<Value>(context: z.RefinementCtx, make: () => Value): Value {
  try {
    return make();
  } catch (error) {
    if (!(error instanceof TokenweirError)) throw error;
    context.addIssue(error.message.replace(/, but got .*/s, ''));
    return z.NEVER;
  }
}

/** A map with these fields and no others. */
export function section<Shape extends z.ZodRawShape>(shape: Shape): Field<z.output<z.ZodObject<Shape>>> {
  const names = Object.keys(shape).join(', ');
  const error = ({ code }: { code?: string }): string =>
    code === 'unrecognized_keys'
      ? `is not a field here; the fields are ${names}`
      : `must be a map with ${names}`;
  const asObject = (given: unknown): unknown => (given instanceof Map ? Object.fromEntries(given) : given);
  return z.preprocess(asObject, z.strictObject(shape, { error })) as Field<z.output<z.ZodObject<Shape>>>;
}

/** One of several kinds of value, chosen by its shape and not by a union, whose error would name no field. */
export function byShape<Value>(kindOf: (given: unknown) => Field<Value>): Field<Value> {
  return z.unknown().transform((given, context) => {
    const result = kindOf(given).safeParse(given);
    for (const issue of result.error?.issues ?? []) context.addIssue({ ...issue });
    return result.data ?? z.NEVER;
  });
}

/** A map whose names are the user's. Left out or empty, it has no entries. */
export function named<Value>(expected: string, entry: Field<Value>): Field<Map<string, Value>> {
  return z
    .preprocess((given) => given ?? new Map(), z.map(z.string(), entry, expecting(expected)))
    .prefault(null);
}

/** A list, or one item without the brackets. Left out or empty, it has no items. */
export function list<Value>(item: Field<Value>): Field<Value[]> {
  return z.preprocess((given) => [given ?? []].flat(), z.array(item)).prefault(null);
}

/** Tells a list or a map that is left out, which gives `undefined`, from one that is empty. */
export function ifGiven<Value>(kind: Field<Value>): z.ZodOptional<Field<Value>> {
  return z.unknown().pipe(kind).optional();
}

/**
 * For a list or a map that restricts nothing when it is left out. An empty one is an error, since its last line
 * may have been deleted by mistake.
 */
export function notEmpty<Value>(kind: Field<Value>, advice: string): Field<Value> {
  const hasEntries = (given: unknown): boolean =>
    (given instanceof Map ? given.size : [given ?? []].flat().length) > 0;
  return z
    .unknown()
    .refine(hasEntries, { error: `is empty: ${advice}` })
    .pipe(kind);
}

/** One of these words, in any case, with or without its hyphens. */
export function oneOf<const Word extends string>(words: readonly Word[]): Field<Word> {
  const bare = (word: string): string => word.toLowerCase().replace(/[-_ ]/g, '');
  return value(`one of ${words.join(', ')}`, (text) => words.find((word) => bare(word) === bare(text)));
}

const NUMBER = /^((?:\d+(?:_\d+)*|[1-9]\d{0,2}(?:(?:, ?|\s)\d{3})+)(?:\.\d+)?|\.\d+)(e[+-]?\d+|[kK]|M)?$/;
const EXPONENTS: Readonly<Record<string, string>> = { k: 'e3', K: 'e3', M: 'e6' };
/** Three decimals, which much of the world writes for thousands. */
const DOTTED_THOUSANDS = /^\$?[1-9]\d{0,2}\.\d{3}$/;

function readNumber(text: string): number | undefined {
  const [, digits, suffix = ''] = NUMBER.exec(text) ?? [];
  const number = Number(`${digits?.replace(/[_,\s]/g, '')}${EXPONENTS[suffix] ?? suffix}`);
  return Number.isFinite(number) ? number : undefined;
}

function readDollars(text: string): number | undefined {
  return readNumber(text.replace(/^\$\s*|\s*USD$/gi, ''));
}

/** A number that is refused if it is written like `1.234`. */
function unambiguous(expected: string, read: (text: string) => number | undefined): Field<number> {
  return z
    .unknown()
    .refine((given) => !DOTTED_THOUSANDS.test(String(given)), {
      error: 'could mean thousands or a fraction: drop the point, or write fewer or more than three decimals',
    })
    .pipe(value(expected, read));
}

export const amount = unambiguous(
  'a number above 0, such as 200000, 200,000 or 200k',
  (given) => readNumber(given) || undefined,
);
export const dollars = unambiguous('dollars, such as 50, $50 or 0.25', readDollars);
export const price = value('dollars, such as 8 or 0.28', readDollars);
export const count = amount.refine(Number.isInteger, { error: 'must be a whole number' });
export const text = value('some text', (given) => given);

export const integer = value('a whole number', (given) =>
  /^[+-]?\d{1,9}$/.test(given) ? Number(given) : undefined,
);

export const port = value('a port from 0 to 65535', (given) =>
  /^\d+$/.test(given) && Number(given) <= 65_535 ? Number(given) : undefined,
);

export function readDurationMs(given: string): number | undefined {
  try {
    return given === '0' ? 0 : parseDuration(given);
  } catch {
    return undefined;
  }
}

export const durationMs = value('a duration with its unit, such as 30s, 2m or 1 minute', readDurationMs);

export function readInstantMs(given: Instant): number | undefined {
  try {
    return parseInstant(given, 'It');
  } catch {
    return undefined;
  }
}

export const instantMs = value(
  'a date such as 2027-06-30, or a time with its zone such as 2027-06-30T18:00Z',
  readInstantMs,
);

export const flag = value('true or false', (given) =>
  /^(?:true|yes|on)$/i.test(given) ? true : /^(?:false|no|off)$/i.test(given) ? false : undefined,
);

export const memberName = value(
  'a name of up to 100 characters, on one line and with no space at either end',
  (given) => (/^[^\p{Cc}\p{Cs}]{1,100}$/u.test(given) && given === given.trim() ? given : undefined),
);

export const bytes = value('a size with its unit, such as 32MB', (given) => {
  const [, number = '', prefix = ''] = /^(.+?)\s*([kmg]?)i?b$/i.exec(given) ?? [];
  return (
    Math.floor((readNumber(number) ?? 0) * 1024 ** ['', 'k', 'm', 'g'].indexOf(prefix.toLowerCase())) ||
    undefined
  );
});

export const key = value('a key, in ASCII with no spaces', (given) =>
  /^[!-~]+$/.test(given) ? given : undefined,
).refine((given) => !/^\$(?:[A-Z_][A-Z\d_]*$|[{(])|^%\w+%$/.test(given), {
  // biome-ignore lint/suspicious/noTemplateCurlyInString: this is the file's own syntax
  error: 'looks like a variable, which is written ${NAME}',
});

/** A key that callers send, which the gateway need only recognise. */
export const keyOrHash = key
  .transform((given) => (/^sha-?256:/i.test(given) ? given.toLowerCase().replace('sha-', 'sha') : given))
  .refine(
    (given) => !given.startsWith(HASH_PREFIX) || /^[\da-f]{64}$/.test(given.slice(HASH_PREFIX.length)),
    {
      error: 'must have 64 hex digits after sha256:, as from `tokenweir key hash`',
    },
  );

export const baseUrl = value('an http:// or https:// URL with no password or query', (given) => {
  const url = URL.parse(given);
  return url && /^https?:$/.test(url.protocol) && url.username + url.password + url.search === ''
    ? url
    : undefined;
});
