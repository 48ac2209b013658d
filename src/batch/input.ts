import { closeSync, openSync, statSync } from 'node:fs';
import { isObject, objectOf } from '../ai/protocol/json.js';
import { memberText } from '../ai/protocol/json-patch.js';
import type { JsonObject } from '../ai/protocol/types.js';
import { badInput } from '../errors.js';
import { delimitedRowsOf, type Header, possibleHeaders, startOfRows } from '../files/delimited.js';
import { jsonLinesOf, startOfJsonLines } from '../files/json-lines.js';
import { openText, type TextFile } from '../files/text.js';
import { counted, listed } from '../wording.js';
import { chunksOf } from './chunks.js';
import type { BatchOptions } from './options.js';
import type { BatchRequest, Prompt } from './prompt.js';

export interface InputRow {
  /** Where it starts in the file, from 1. */
  readonly line: number;
  readonly id: string;
  readonly request: BatchRequest;
  /** Its text under each of the input's `columns`. */
  cells(): readonly string[];
  /** Whether every cell that the prompt names is empty. */
  readonly isBlank?: boolean;
  readonly problem?: undefined;
}

export interface BadRow {
  readonly line: number;
  readonly problem: string;
}

type Rows = AsyncIterable<(InputRow | BadRow)[]>;

const ID_COLUMNS = ['custom_id', 'id'];
const MAX_COLUMNS = 2000;

/**
 * A job's file: batch lines, or with a prompt, rows of CSV or JSON Lines. It is read once to check it and again to send
 * it, and stays open between, so an editor that saves a new file in its place changes nothing in this run.
 */
export class Input {
  readonly path: string;
  /** For JSON Lines, they are known once all rows have been read. */
  columns: string[] = [];
  /** `undefined` where rows are numbered from 1. */
  idColumn: string | undefined;
  /** How many lines above a table's header were passed over. */
  titleLines = 0;
  readonly #options: BatchOptions;
  readonly #prompt: Prompt | undefined;
  readonly #descriptor: number;

  constructor(options: BatchOptions, prompt: Prompt | undefined) {
    const path = options.input;
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) throw badInput(`There is no file ${path}`);
    if (!stats.isFile())
      throw badInput(`${path} must be a file, and not a folder or a pipe, since it is read more than once`);
    this.path = path;
    this.#options = options;
    this.#prompt = prompt;
    this.#descriptor = openSync(path, 'r');
  }

  /** In batches, to spare a promise for each. */
  async *rows(): Rows {
    const file = await openText(chunksOf(this.#descriptor), this.#options.encoding);
    if (file.opening.trim() === '') return;
    const prompt = this.#prompt;
    // A table's cells may hold JSON too, so the file must begin with it, or be named for it.
    const beginsWithJson = startOfJsonLines(file) >= 0 && /^\s*(\{|\[\s*[{[])/.test(file.opening);
    const isJson = beginsWithJson || /\.(?:jsonl|ndjson)$/i.test(this.path);
    if (prompt) yield* isJson ? this.#jsonRows(file, prompt) : this.#tableRows(file, prompt);
    else if (isJson || /^\s*\{/.test(file.opening)) yield* this.#batchLines(file);
    else
      throw badInput(
        `${this.path} does not hold batch lines. To make a call of each row, give --model and --prompt`,
      );
  }

  close(): void {
    closeSync(this.#descriptor);
  }

  async *#batchLines(file: TextFile): Rows {
    this.idColumn = 'custom_id';
    this.columns = [this.idColumn];
    // The body of a request to Anthropic's batch API has the same lines in a list.
    for await (const lines of jsonLinesOf(file.bodyFrom(0), 'requests')) {
      yield lines.map(({ line, text, record, problem }) => {
        if (!record) return { line, problem };
        const request = batchRequest(record, text);
        if (typeof request === 'string') return { line, problem: request };
        const id = fieldText(record, text, 'custom_id');
        return id ? { line, id, request, cells: () => [id] } : { line, problem: 'it has no custom_id' };
      });
    }
  }

  async *#jsonRows(file: TextFile, prompt: Prompt): Rows {
    const known = new Set(this.columns);
    let count = 0;
    for await (const lines of jsonLinesOf(file.bodyFrom(0))) {
      yield lines.map(({ line, text, record, problem }) => {
        if (!record) return { line, problem };
        const names = Object.keys(record);
        if (count++ === 0) this.#chooseIdColumn(names);
        for (const name of names)
          if (!known.has(name) && known.size < MAX_COLUMNS && known.add(name)) this.columns.push(name);
        const cellOf = (name: string): string | undefined =>
          fieldText(record, text, nameAmong(names, name) ?? name);
        const missing = [this.idColumn ?? [], prompt.columns]
          .flat()
          .find((name) => cellOf(name) === undefined);
        if (missing !== undefined)
          return { line, problem: `it has no field "${missing}", only ${listed(names)}` };
        const cells = (): string[] => this.columns.map((name) => fieldText(record, text, name) ?? '');
        return this.#promptRow(prompt, line, count, cellOf as (name: string) => string, cells);
      });
    }
  }

  async *#tableRows(file: TextFile, prompt: Prompt): Rows {
    const { idColumn } = this.#options;
    const header = this.#findHeader(file, [...prompt.columns, ...(idColumn ? [idColumn] : [])]);
    const { names } = header;
    this.columns = names;
    this.titleLines = header.index;
    this.#chooseIdColumn(names);
    const indexes = new Map(
      [...prompt.columns, this.idColumn ?? ''].map((name) => [
        name,
        names.indexOf(nameAmong(names, name) ?? ''),
      ]),
    );
    const width = names.findLastIndex(Boolean) + 1;
    // Files that were joined end to end repeat their header. With one column, that could be a row.
    const isHeader = (cells: readonly string[]): boolean =>
      width > 1 && names.every((name, at) => name === cells[at]);
    let count = 0;
    const body = file.bodyFrom(startOfRows(file.lines, header));
    for await (const rows of delimitedRowsOf(header, body, { keepsQuotedSpaces: true })) {
      yield rows
        .filter(({ cells }) => !isHeader(cells))
        .map(({ line, cells, problem }) => {
          if (problem) return { line, problem };
          if (cells.length < width)
            return {
              line,
              problem: `it has ${counted(cells.length, 'cell')} and the header has ${width} (a text with a line break in it needs quotes)`,
            };
          const cellOf = (name: string): string => cells[indexes.get(name) as number] as string;
          return this.#promptRow(prompt, line, ++count, cellOf, () => names.map((_, at) => cells[at] ?? ''));
        });
    }
  }

  /** The first line that has every column that is needed. What stands above it is a title. */
  #findHeader({ lines }: TextFile, needed: readonly string[]): Header {
    const missingIn = ({ names }: Header): string[] =>
      needed.filter((name) => nameAmong(names, name) === undefined);
    const all = [...possibleHeaders(lines)].flatMap((readings) =>
      readings.sort((a, b) => b.names.length - a.names.length),
    );
    const header = all.find((each) => missingIn(each).length === 0);
    const likeliest = header ?? likeliestHeader(all);
    const place = `${this.path}, line ${(likeliest?.index ?? 0) + 1}`;
    if (!header) {
      const missing = likeliest ? missingIn(likeliest) : needed;
      throw badInput(
        `${place}: there is no column ${listed(missing)}. The columns are ${listed(likeliest?.names ?? [])}`,
      );
    }
    const { names } = header;
    const twice = needed
      .map((name) => nameAmong(names, name) as string)
      .find((name) => names.indexOf(name) !== names.lastIndexOf(name));
    if (twice !== undefined) throw badInput(`${place}: two columns are named "${twice}"`);
    return header;
  }

  #chooseIdColumn(names: readonly string[]): void {
    const { idColumn = ID_COLUMNS.map((name) => nameAmong(names, name)).find(Boolean) } = this.#options;
    this.idColumn = idColumn || undefined;
  }

  #promptRow(
    prompt: Prompt,
    line: number,
    rowNumber: number,
    cellOf: (name: string) => string,
    cells: InputRow['cells'],
  ): InputRow | BadRow {
    const id = this.idColumn === undefined ? String(rowNumber) : cellOf(this.idColumn);
    if (id === '') return { line, problem: `its "${this.idColumn}" is empty` };
    const request = prompt.requestFor(cellOf);
    if (!request) return { line, problem: 'it leaves the prompt empty' };
    return { line, id, request, cells, isBlank: prompt.columns.every((name) => cellOf(name).trim() === '') };
  }
}

/** The request of a line in OpenAI's batch format or in Anthropic's, or what is wrong with it. */
function batchRequest(record: JsonObject, text: string): BatchRequest | string {
  const field = 'params' in record ? 'params' : 'body';
  const { method = 'POST', url = field === 'params' ? '/v1/messages' : undefined, [field]: body } = record;
  if (!isObject(body))
    return 'it has no object under "body" or "params". If it is a row of data, give --model and --prompt';
  if (typeof url !== 'string') return 'it has no "url", such as "/v1/chat/completions"';
  if (String(method).toUpperCase() !== 'POST') return 'its "method" must be "POST"';
  return { path: url, body: memberText(text, field), content: `${url}\0${JSON.stringify(body)}` };
}

/** A name as the file spells it, which may be in another case. */
function nameAmong(names: readonly string[], name: string): string | undefined {
  return names.includes(name) ? name : names.find((each) => each.trim().toLowerCase() === name.toLowerCase());
}

/** A field's text, by its name or by a path such as `user.name`. What is not a string stays as it was written. */
function fieldText(record: JsonObject, text: string, name: string): string | undefined {
  const path = Object.hasOwn(record, name) ? [name] : name.split('.');
  let value: unknown = record;
  for (const key of path) value = Object.hasOwn(objectOf(value), key) ? objectOf(value)[key] : undefined;
  if (value === undefined || typeof value === 'string') return value;
  if (value === null) return '';
  return Number.isSafeInteger(value) ? String(value) : path.reduce(memberText, text);
}

/** The line that an error message should take for the header: the first that has as many cells as the line below it. */
function likeliestHeader(all: readonly Header[]): Header | undefined {
  const isAsWideAsNext = ({ index, delimiter, names }: Header): boolean =>
    names.length > 1 &&
    all.some(
      (next) =>
        next.index === index + 1 && next.delimiter === delimiter && next.names.length === names.length,
    );
  return all.slice(0, 20).find(isAsWideAsNext) ?? all.find(({ names }) => names.some(Boolean));
}
