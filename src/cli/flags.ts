// Parsers for the flags that several commands have.
import { InvalidArgumentError } from 'commander';
import type { UserPrice } from '../ai/cost/types.js';

/** Reads one `--price`, and adds it to the earlier ones. */
export function parsePrice(text: string, earlier: Record<string, UserPrice> = {}): Record<string, UserPrice> {
  const [, model, input, output] = /^(.+)=(\d*\.?\d+)(?:\/(\d*\.?\d+))?$/.exec(text) ?? [];
  if (model === undefined)
    throw new InvalidArgumentError('Expected a model and its prices, such as gpt-4.1=2/8.');
  return { ...earlier, [model]: { input: Number(input), output: Number(output ?? input) } };
}

export function parsePort(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError('Expected a port from 0 to 65535.');
}
