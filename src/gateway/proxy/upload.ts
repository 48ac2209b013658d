import type { IncomingMessage } from 'node:http';
import { RefusalError } from '../../ai/gateway.js';
import type { Config } from '../config/schema.js';
import { takingTurns } from './event-loop.js';
import { type BodyHold, CALLER_LEFT, MEMORY_FULL, UNREAD_UPLOAD_BYTES } from './memory.js';

const LONGEST_STALL_MS = 60_000;
/** Half of the time that the server gives a request to arrive. */
const LONGEST_WAIT_MS = 300_000;

export function tooLarge(maxBytes: number, what = 'The body is'): RefusalError {
  return new RefusalError(
    413,
    'BODY_TOO_LARGE',
    `${what} over the gateway's maxBodySize of ${maxBytes} bytes`,
  );
}

/**
 * The whole body, since a retry sends it again. Its declared length is held before it is read, and a large one waits
 * for that room for up to `maxWait`. One with no length is held as it grows.
 */
export function readUpload(
  request: IncomingMessage,
  { maxBodySize: maxBytes, maxWait }: Config,
  hold: BodyHold,
): Promise<Buffer | undefined> {
  const declared = Number(request.headers['content-length'] ?? 0);
  if (declared > maxBytes) throw tooLarge(maxBytes);
  hold.throwIfEnded();
  return new Promise((resolve, reject) => {
    let buffer: Buffer | undefined;
    let length = 0;
    let timer: NodeJS.Timeout | undefined;
    const takeTurns = takingTurns(hold.tenant, request);
    const ignoreEnd = hold.onEnd((reason) => {
      stopListening();
      reject(reason);
    });

    // The request lives as long as its response, and must not keep the body that long.
    function stopListening(): void {
      request.off('data', onData).off('end', onEnd).off('error', onError);
      clearTimeout(timer);
      ignoreEnd();
    }

    function onData(chunk: Buffer): void {
      const needed = length + chunk.length;
      if (length === 0 && needed === declared) {
        [buffer, length] = [chunk, needed];
        return;
      }
      if (needed > maxBytes) hold.end(tooLarge(maxBytes));
      else if (needed > (buffer?.length ?? 0)) grow(declared || Math.min(2 * needed, maxBytes));
      if (hold.reason) return;
      length += chunk.copy(buffer as Buffer, length);
      timer?.refresh();
      takeTurns(chunk);
    }

    function grow(capacity: number): void {
      hold.set('body', capacity);
      const larger = Buffer.allocUnsafeSlow(capacity);
      buffer?.copy(larger, 0, 0, length);
      buffer = larger;
    }

    function onEnd(): void {
      stopListening();
      resolve(length === buffer?.length ? buffer : buffer?.subarray(0, length));
    }

    function onError(): void {
      hold.end(CALLER_LEFT);
    }

    function start(): void {
      clearTimeout(timer);
      // A small body takes too little room from others to need watching.
      if (declared === 0 || declared > UNREAD_UPLOAD_BYTES)
        timer = setTimeout(onStall, LONGEST_STALL_MS, hold);
      request.on('data', onData).on('end', onEnd);
    }

    request.on('error', onError);
    if (declared > UNREAD_UPLOAD_BYTES) {
      timer = setTimeout(() => hold.end(MEMORY_FULL), Math.min(maxWait, LONGEST_WAIT_MS));
      hold.whenThereIsRoom(declared, start);
    } else {
      hold.set('body', declared);
      if (!hold.reason) start();
    }
  });
}

function onStall(hold: BodyHold): void {
  hold.end(new RefusalError(408, 'UPLOAD_TIMEOUT', 'No more of the body came for a minute'));
}
