// Numbers and users' text, as the commands print them.

const MAX_LISTED = 20;
const LONGEST_NAME = 60;
const WHOLE = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });
const TWO_DECIMALS = new Intl.NumberFormat('en-US', { maximumFractionDigits: 2 });

/** As in `2,000`. A number below 100 keeps up to two decimals. */
export function count(value: number): string {
  return (value < 100 ? TWO_DECIMALS : WHOLE).format(value);
}

/** As in `1 row` and `2,000 rows`. */
export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

/** Text from a file or a provider, on one line of at most `length` characters, with nothing that a terminal would obey. */
export function printable(text: string, length = LONGEST_NAME): string {
  const short = text.length > length ? `${text.slice(0, length - 1)}…` : text;
  return short.replace(/[\t\r\n]+/g, ' ').replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}]/gu, '\ufffd');
}

export function quoted(text: string): string {
  return `"${printable(text)}"`;
}

/** As in `"id", "text"`. A long list is cut short. */
export function listed(names: readonly string[]): string {
  return names.slice(0, MAX_LISTED).map(quoted).join(', ') + (names.length > MAX_LISTED ? ', …' : '');
}
