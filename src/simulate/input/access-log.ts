// The access logs of nginx, Apache, Traefik, Envoy and HAProxy. Their owners choose the fields, but nearly all keep
// the client's address, a time in brackets and a quoted request:
//   192.0.2.1 - ann [14/Mar/2024:12:00:00 +0000] "POST /v1/chat HTTP/1.1" 200 512 "-" "curl/8.5" tokens=1234
import { isIP } from 'node:net';
import { linesOf, type TextBody } from '../../files/text.js';
import { Fields, type Notes, type Row, type Table } from './table.js';

const TIME = /\[(\d\d\/[A-Za-z]{3}\/\d{4}:[^\]]{8,24}|\d{4}-\d\d-\d\d[T ][^\]]{5,24})\]\s/;
const REQUEST = /\s"[A-Z]{3,10} \S+ HTTP\//;
/** Quoted text is the client's own, so it is passed over whole, and no field is taken from it. */
const FIELD_OR_QUOTE = /\s([\w.]{1,64})=(?:"([^"]*)"|(\S*))|"(?:[^"\\]|\\.)*"?/g;
/** A comment, or a line of nginx's error log or start-up script, which a container mixes in. */
const NOT_A_REQUEST = /^(#|\d{4}\/\d\d\/\d\d [\d:]{8} \[[a-z]+\]|\S+\.(env)?sh: )/;
const LINES_TO_SAMPLE = 100;

/** The index of the first request, or -1 if the lines are not an access log. */
export function startOfAccessLog(lines: readonly string[]): number {
  const isRequest = (line: string): boolean => TIME.test(line) && REQUEST.test(line);
  const first = lines.filter((line) => line.trim() && !NOT_A_REQUEST.test(line)).slice(0, LINES_TO_SAMPLE);
  const isLog = first.some(isRequest) && 2 * first.filter((line) => TIME.test(line)).length >= first.length;
  return isLog ? lines.findIndex((line) => TIME.test(line)) : -1;
}

export function accessLogTable({ texts, firstLine }: TextBody, notes: Notes): Table {
  const fields = new Fields();

  async function* batches(): AsyncIterable<Row[]> {
    let line = firstLine - 1;
    for await (const lines of linesOf(texts)) {
      const rows: Row[] = [];
      for (const text of lines) {
        line++;
        const time = TIME.exec(text);
        if (NOT_A_REQUEST.test(text)) notes.add('Lines that are not calls skipped', line);
        else if (time) rows.push({ line, cells: fields.flatten(recordOf(text, time)) });
        else if (text.trim()) rows.push({ line, cells: [], problem: 'it has no time in brackets' });
      }
      yield rows;
    }
  }

  return { names: fields.names, delimiter: undefined, batches: batches() };
}

/** The client is the user who signed in, or else the address. Each `name=value` is a column too. */
function recordOf(text: string, time: RegExpExecArray): object {
  const before = text
    .slice(0, time.index)
    .trim()
    .split(/[\s,]+/);
  const address = before.find(isIP) ?? before.map((word) => word.replace(/:\d+$/, '')).find(isIP);
  const user = before.at(-2) === '-' && before.at(-1) !== '-' ? before.at(-1) : undefined;
  const record: Record<string, string | undefined> = { time: time[1], client: user ?? address ?? '' };
  if (!text.includes('=')) return record;
  for (const [, name, quoted, bare] of text.slice(time.index).matchAll(FIELD_OR_QUOTE)) {
    if (name !== undefined) record[name] ??= quoted ?? bare;
  }
  return record;
}
