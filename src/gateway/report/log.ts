import { type DestinationStream, destination, type Logger, pino } from 'pino';

const BATCH_MS = 20;
/** Past this, lines are dropped: a reader that has stopped must not stop the calls. */
const MOST_UNWRITTEN_BYTES = 64 * 1024 * 1024;

/** Each write wakes a thread, so lines go in small batches. */
function batchedStdout(): DestinationStream {
  const stdout = destination({ sync: false, maxLength: MOST_UNWRITTEN_BYTES });
  // After a failure, such as a full disk, the next write tries again.
  stdout.on('error', () => {});
  let batch = '';
  const flush = (): void => {
    stdout.write(batch);
    batch = '';
  };
  return {
    write(line: string): void {
      if (batch === '') setTimeout(flush, BATCH_MS);
      batch += line;
    },
  };
}

/** Lines give their own `time`, since a call's is that of its arrival. */
export function createLog(stream: DestinationStream = batchedStdout()): Logger {
  return pino({ base: null, timestamp: false, formatters: { level: (level) => ({ level }) } }, stream);
}
