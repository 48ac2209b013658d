import type { Receiver } from '../../ai/engine/types.js';
import type { HeaderRecord } from '../../ai/wire/types.js';

/**
 * Some providers quote the key in their errors. This blanks it out of the headers and the body,
 * however the body is split, and leaves the length as it was.
 */
export function maskingKey(key: string, receiver: Receiver): Receiver {
  const mask = (text: string): string => text.replaceAll(key, '*'.repeat(key.length));
  // Latin-1 turns bytes into text and back unchanged.
  let tail = '';
  return {
    onHead(status: number, headers: HeaderRecord): void {
      const masked = Object.entries(headers).map(([name, value]) => [
        name,
        typeof value === 'string' ? mask(value) : value?.map(mask),
      ]);
      receiver.onHead(status, Object.fromEntries(masked));
    },
    onData(chunk: Uint8Array): void {
      const text = mask(tail + Buffer.from(chunk).toString('latin1'));
      tail = text.slice(-key.length);
      if (text.length > tail.length) receiver.onData(Buffer.from(text.slice(0, -key.length), 'latin1'));
    },
    onEnd(): void {
      if (tail !== '') receiver.onData(Buffer.from(tail, 'latin1'));
      receiver.onEnd();
    },
    onError: (error: unknown): void => receiver.onError(error),
  };
}
