import { invalid } from './errors.js';

export function positive(what: string, value: unknown): number {
  if (typeof value === 'number' && value > 0 && value < Infinity) return value;
  throw invalid(what, 'a finite number above 0', value);
}

export function nonNegative(what: string, value: unknown): number {
  if (typeof value === 'number' && value >= 0 && value < Infinity) return value;
  throw invalid(what, 'a finite number, 0 or more', value);
}

export function wholeNumber(what: string, value: unknown, least: number): number {
  if (typeof value === 'number' && Number.isInteger(value) && value >= least) return value;
  throw invalid(what, `a whole number, ${least} or more`, value);
}

/** Refuses a misspelt option, which would otherwise leave a default silently in force. */
export function knownOptions(owner: string, options: unknown, names: readonly string[]): void {
  if (typeof options !== 'object' || options === null)
    throw invalid(`${owner}'s options`, 'an object', options);
  for (const name of Object.keys(options)) {
    if (!names.includes(name)) throw invalid(`An option of ${owner}`, `one of ${names.join(', ')}`, name);
  }
}

/** Whether a value is a string that is not empty. */
export function isText(value: unknown): value is string {
  return typeof value === 'string' && value !== '';
}

export function isTextList(value: unknown): boolean {
  return Array.isArray(value) && value.every(isText);
}
