import type { ReportContent, ReportTable } from './content.js';

const WIDTH = 80;
const LABEL_WIDTH = 9;

/** The report for a terminal. It ends with the recommendation. */
export function renderText({ source, facts, tables, verdict, reason }: ReportContent): string {
  const factLines = facts.map(
    ([label, text]) =>
      label.padEnd(LABEL_WIDTH) + wrap(text, WIDTH - LABEL_WIDTH).join(`\n${' '.repeat(LABEL_WIDTH)}`),
  );
  const blocks = [
    [source, ...factLines],
    ...tables.map(tableLines),
    [`Recommendation: ${verdict}`, ...wrap(reason, WIDTH)],
  ];
  return blocks.map((lines) => lines.join('\n')).join('\n\n');
}

/** Thai vowels and other marks take no column of their own, and East Asian letters take two. */
function widthOf(text: string): number {
  const wide = text.match(/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{Emoji_Presentation}]/gu);
  return [...text.replace(/\p{Mn}/gu, '')].length + (wide?.length ?? 0);
}

function tableLines({ title, rows }: ReportTable): string[] {
  const padding = (cell: string, column: number): string =>
    ' '.repeat(Math.max(...rows.map((row) => widthOf(row[column] as string))) - widthOf(cell));
  const lines = rows.map((row) =>
    row
      .map((cell, column) => (column === 0 ? cell + padding(cell, column) : padding(cell, column) + cell))
      .join('  '),
  );
  return [title, ...lines.map((line) => `  ${line}`)];
}

function wrap(text: string, width: number): string[] {
  return text.match(new RegExp(`\\S.{0,${width - 1}}(?= |$)|\\S+`, 'g')) ?? [];
}
