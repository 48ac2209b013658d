import { appendFileSync, closeSync, existsSync, fsyncSync, openSync, rmSync, truncateSync } from 'node:fs';
import { isObject, parseJson } from '../ai/protocol/json.js';
import type { JsonObject } from '../ai/protocol/types.js';
import { badInput } from '../errors.js';
import { quoted } from '../wording.js';
import { chunksOf } from './chunks.js';
import { fingerprint, idHash, RowState, type RowTable } from './row-table.js';
import type { Reply } from './sender.js';

/** One line of the results or the errors. */
export interface ResultLine {
  readonly line: number;
  /** Where it is in the file, in bytes. */
  readonly start: number;
  readonly length: number;
  readonly customId: string;
  /** The fingerprints of the job's settings and of what the row asked, when the line was written. */
  readonly settings: string;
  readonly content: string;
}

const LINE_PREFIX = '{"id":"tokenweir_';
const ID = /^tokenweir_([\da-f]{8})_([\da-f]{8})_/;
const LINE_FEED = 10;

export function errorsPathOf(resultsPath: string): string {
  return resultsPath.replace(
    /(\.jsonl|\.ndjson|\.json)?$/i,
    (extension) => `.errors${extension || '.jsonl'}`,
  );
}

/**
 * A job's two files, in OpenAI's batch format: the answers of all its runs, and the errors of its latest.
 *
 * A row is done exactly when its whole line is in the results, so no kill can lose a row or write one twice. A line's own `id`
 * holds fingerprints of what was asked, by which a later run knows that the answer still stands, wherever the row has moved to.
 */
export class Results {
  readonly path: string;
  readonly errorsPath: string;
  readonly #settings: string;
  readonly #descriptors = new Map<string, number>();
  /** Where the last whole line of the results ends. */
  #wholeBytes = 0;
  #writeError: unknown;

  constructor(path: string, settings: string) {
    this.path = path;
    this.errorsPath = errorsPathOf(path);
    this.#settings = fingerprint(settings);
  }

  /** Marks the rows that earlier runs answered or failed. It changes no file, and throws if either is not this job's. */
  async readInto(table: RowTable, inputPath: string): Promise<void> {
    await readLines(this.errorsPath, ({ customId }) => {
      const index = table.indexOf(idHash(customId));
      if (index >= 0) table.setState(index, RowState.tried);
    });
    this.#wholeBytes = await readLines(this.path, ({ line, customId, settings, content }) => {
      const id = idHash(customId);
      const index = table.indexOf(id);
      if (settings !== this.#settings)
        throw badInput(
          `The answers in ${this.path} are to another prompt, or were made with another --model, --system, --max-tokens or --schema. Go on with the old settings, or give another --out`,
        );
      if (index < 0)
        throw badInput(
          `${this.path}, line ${line}: it answers the row ${quoted(customId)}, which is not in ${inputPath}. If the file is another job's, give another --out. Otherwise put the row back, or delete that line`,
        );
      if (!table.matches(index, id, content))
        throw badInput(
          `${inputPath}, line ${table.lineOf(index)}: the row ${quoted(customId)} has changed since it was answered. Put it back, or to have it answered again, delete line ${line} of ${this.path}`,
        );
      table.setState(index, RowState.answered);
    });
  }

  /** Drops the half line that a kill or a full disk may have left, and the last run's errors, whose rows are tried again. */
  startRun(): void {
    this.#open(this.path);
    truncateSync(this.path, this.#wholeBytes);
    rmSync(this.errorsPath, { force: true });
  }

  /** After one write has failed all do, since a line that followed half a line would spoil both. */
  add(customId: string, id: bigint, content: string, { response, error }: Reply): void {
    if (this.#writeError) throw this.#writeError;
    const path = error ? this.errorsPath : this.path;
    const responseJson =
      response &&
      `{"status_code":${response.status},"request_id":${JSON.stringify(response.requestId ?? '')},"body":${response.json}}`;
    const line = `${LINE_PREFIX}${this.#settings}_${content}_${id.toString(16)}","custom_id":${JSON.stringify(customId)},"response":${responseJson ?? null},"error":${JSON.stringify(error ?? null)}}\n`;
    try {
      appendFileSync(this.#open(path), line);
    } catch (cause) {
      this.#writeError = new Error(`${path} could not be written: ${(cause as Error).message}`, { cause });
      throw this.#writeError;
    }
  }

  close(): void {
    for (const descriptor of this.#descriptors.values()) {
      if (!this.#writeError) fsyncSync(descriptor);
      closeSync(descriptor);
    }
    this.#descriptors.clear();
  }

  #open(path: string): number {
    const descriptor = this.#descriptors.get(path) ?? openSync(path, 'a');
    this.#descriptors.set(path, descriptor);
    return descriptor;
  }
}

/** Visits each whole line of a file that we wrote, if the file exists, and returns where the last one ends. */
export async function readLines(path: string, visit: (line: ResultLine) => void): Promise<number> {
  if (!existsSync(path)) return 0;
  const descriptor = openSync(path, 'r');
  let [line, start] = [1, 0];
  const notOursError = (): Error =>
    badInput(
      `${path}, line ${line}: this job did not write that. Give another --out, or delete the ${line > 1 ? 'line' : 'file'}`,
    );
  let pieces: Buffer[] = [];
  try {
    for await (const chunk of chunksOf(descriptor)) {
      let from = 0;
      for (let end = chunk.indexOf(LINE_FEED); end >= 0; end = chunk.indexOf(LINE_FEED, from)) {
        const bytes = Buffer.concat([...pieces, chunk.subarray(from, end)]);
        const text = bytes.toString().trim();
        if (text !== '') {
          const fields = fieldsOf(parseJson(text));
          if (!fields) throw notOursError();
          visit({ line, start, length: bytes.length, ...fields });
        }
        [line, start, from, pieces] = [line + 1, start + bytes.length + 1, end + 1, []];
      }
      pieces.push(chunk.subarray(from));
    }
  } finally {
    closeSync(descriptor);
  }
  // A power cut can leave zeros where the end of a file had yet to be written.
  const unfinished = Buffer.concat(pieces).toString().replace(/\0.*/s, '').trim();
  if (!LINE_PREFIX.startsWith(unfinished.slice(0, LINE_PREFIX.length))) throw notOursError();
  return start;
}

function fieldsOf(record: unknown): Pick<ResultLine, 'customId' | 'settings' | 'content'> | undefined {
  const { id, custom_id: customId }: JsonObject = isObject(record) ? record : {};
  const [, settings, content] = ID.exec(String(id)) ?? [];
  return settings && content && typeof customId === 'string' ? { customId, settings, content } : undefined;
}
