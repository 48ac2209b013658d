import { jsonLinesOf } from '../../files/json-lines.js';
import type { TextBody } from '../../files/text.js';
import { Fields, type Notes, type Row, type Table } from './table.js';

/** The gateway logs other things between its calls, each with a level and another message. */
function isLogMessage(record: object, hasCalls: boolean): boolean {
  return hasCalls && 'level' in record && 'msg' in record && record.msg !== 'call';
}

/**
 * The usage APIs of OpenAI and Anthropic answer with a page of buckets, each with its times and a list of results.
 * Each result is a row, and so is a quiet bucket. Any other record is one row.
 */
function recordsIn(record: object): object[] {
  const { data } = record as { data?: unknown };
  if (Array.isArray(data) && data.length > 0 && data.every(isBucket)) return data.flatMap(recordsIn);
  if (!isBucket(record) || record.results.length === 0) return [record];
  return record.results.map((result) => ({ ...record, ...result }));
}

/** A call may have `results` too, but they count no tokens. */
function isBucket(value: { results?: unknown } | null): value is { results: object[] } {
  const countsTokens = (result: object | null): boolean =>
    Object.keys(result ?? {}).some((key) => key.endsWith('input_tokens'));
  return Array.isArray(value?.results) && value.results.every(countsTokens);
}

export function jsonLinesTable(body: TextBody, notes: Notes): Table {
  const fields = new Fields();
  const hasCalls = /"msg":\s*"call"/.test(body.opening);

  async function* batches(): AsyncIterable<Row[]> {
    for await (const lines of jsonLinesOf(body)) {
      const rows: Row[] = [];
      for (const { line, text, record, problem } of lines) {
        if (record ? isLogMessage(record, hasCalls) : /^(#|\/\/|```|tokenweir\b)/.test(text)) {
          notes.add('Lines that are not calls skipped', line);
        } else if (record) {
          for (const each of recordsIn(record)) rows.push({ line, cells: fields.flatten(each) });
        } else {
          rows.push({ line, cells: [], problem });
        }
      }
      yield rows;
    }
  }

  return { names: fields.names, delimiter: undefined, batches: batches() };
}
