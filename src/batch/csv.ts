import { appendFileSync, closeSync, existsSync, openSync, readSync, renameSync, rmSync } from 'node:fs';
import { listOf, objectOf, textOf } from '../ai/protocol/json.js';
import type { JsonObject } from '../ai/protocol/types.js';
import { csvCell } from '../files/csv-cell.js';
import type { Input } from './input.js';
import { type Results, readLines } from './results.js';
import { idHash, type RowTable } from './row-table.js';

/** Without it, Excel takes the file for a local code page. */
const BYTE_ORDER_MARK = '\uFEFF';

/** Writes every row in the input's order: its own columns, and then its answer or its error. */
export async function writeCsv(path: string, input: Input, table: RowTable, results: Results): Promise<void> {
  const [answers, errors] = [
    await openByRow(results.path, table),
    await openByRow(results.errorsPath, table),
  ];
  const unusedName = (name: string): string =>
    input.columns.includes(name) ? unusedName(`tokenweir_${name}`) : name;
  // The last run's file stays whole until this one is.
  const temporaryPath = `${path}.${process.pid}.tmp`;
  const descriptor = openSync(temporaryPath, 'w');
  try {
    appendFileSync(
      descriptor,
      BYTE_ORDER_MARK + csvLine([...input.columns, unusedName('answer'), unusedName('error')]),
    );
    for await (const rows of input.rows()) {
      const lines = rows.map((row) => {
        if (row.problem !== undefined) return '';
        const index = table.indexOf(idHash(row.id));
        const { response } = answers.read(index);
        const error = objectOf(errors.read(index).error);
        return csvLine([
          ...row.cells(),
          response ? answerText(objectOf(objectOf(response).body)) : '',
          textOf(error.message) ?? textOf(error.code) ?? '',
        ]);
      });
      appendFileSync(descriptor, lines.join(''));
    }
    renameSync(temporaryPath, path);
  } finally {
    for (const each of [descriptor, answers.descriptor, errors.descriptor])
      if (each !== undefined) closeSync(each);
    rmSync(temporaryPath, { force: true });
  }
}

/** A file's lines by the index of their row. Only their places are kept in memory. */
async function openByRow(
  path: string,
  table: RowTable,
): Promise<{ descriptor?: number; read(index: number): JsonObject }> {
  if (!existsSync(path)) return { read: () => ({}) };
  const [starts, lengths] = [new Float64Array(table.size), new Uint32Array(table.size)];
  await readLines(path, ({ customId, start, length }) => {
    const index = table.indexOf(idHash(customId));
    starts[index] = start;
    lengths[index] = length;
  });
  const descriptor = openSync(path, 'r');
  const read = (index: number): JsonObject => {
    const bytes = Buffer.allocUnsafe(lengths[index] ?? 0);
    if (bytes.length === 0) return {};
    readSync(descriptor, bytes, 0, bytes.length, starts[index] as number);
    return JSON.parse(bytes.toString().trim());
  };
  return { descriptor, read };
}

/** The text of a chat, a completion, a message or a response. Any other answer, such as an embedding, is given as JSON. */
function answerText(body: JsonObject): string {
  const choice = objectOf(listOf(body.choices)[0]);
  const { content, refusal, tool_calls: toolCalls } = objectOf(choice.message);
  const parts = [content, body.content, ...listOf(body.output).map((item) => objectOf(item).content)].flatMap(
    listOf,
  );
  const texts = [
    choice.text,
    refusal,
    ...parts.map((part) =>
      objectOf(part).type === 'reasoning_text' ? undefined : (objectOf(part).text ?? part),
    ),
  ].filter((text) => typeof text === 'string');
  if (texts.length > 0) return texts.join('');
  return body.choices && !toolCalls ? '' : JSON.stringify(toolCalls ?? body.data ?? body);
}

function csvLine(cells: readonly string[]): string {
  return `${cells.map(csvCell).join(',')}\r\n`;
}
