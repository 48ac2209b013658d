import {
  type Alias,
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  type Node,
  parseDocument,
  visit,
} from 'yaml';

export type Environment = Readonly<Record<string, string | undefined>>;
export type FieldPath = readonly PropertyKey[];

/** Never quotes a value, since any value may be a secret. */
export interface Problem {
  line: number;
  path: FieldPath;
  message: string;
}

// Inside { } and [ ], YAML would split `${NAME}` at its braces, and `200,000` at its comma. A formatter may also have
// turned that number into `200, 000`. So private-use characters stand in for such braces and commas during parsing.
const [OPEN, CLOSE, COMMA] = ['\uE000', '\uE001', '\uE002'];
const VARIABLE = /\$\uE000([^\uE001]*)\uE001/g;

function maskForYaml(text: string): string {
  return text
    .replace(/\r\n?/g, '\n')
    .replaceAll('\u00A0', ' ')
    .replace(/\$\{([^{}\n]*)\}/g, `$$${OPEN}$1${CLOSE}`)
    .replace(/(?<=: +)\$?\d+(?:,\d+|, \d{3}(?=(?:\.\d+)? *[,}]))+/g, (number) =>
      number.replaceAll(',', COMMA),
    );
}

const MAX_DEPTH = 20;
const MAX_NODES = 200_000;

/** What each alias stands for, found in one pass. */
function aliasTargets(document: Document): Map<Alias, Node | undefined> {
  const anchored = new Map<string, Node>();
  const targets = new Map<Alias, Node | undefined>();
  visit(document, {
    Node(_: unknown, node: Node): void {
      if (isAlias(node)) targets.set(node, anchored.get(node.source));
      else if (node.anchor !== undefined) anchored.set(node.anchor, node);
    },
  });
  return targets;
}

/**
 * A YAML file as plain data that remembers its lines. Every scalar is text, so that a key such as `0123`
 * or a model such as `4.10` stays as written. Variables are filled in after parsing, and so cannot add structure.
 */
export class ConfigDocument {
  readonly problems: Problem[] = [];
  readonly data: unknown;
  readonly #lines = new LineCounter();
  readonly #lineByPath = new Map<string, number>();
  readonly #aliases: Map<Alias, Node | undefined>;
  readonly #env: Environment;
  #nodesRead = 0;

  constructor(text: string, env: Environment) {
    this.#env = env;
    const options = { schema: 'failsafe', lineCounter: this.#lines, prettyErrors: false, uniqueKeys: false };
    const document = parseDocument(maskForYaml(text), options);
    this.#aliases = aliasTargets(document);
    const [error] = document.errors;
    if (error === undefined) {
      this.data = this.#read(document.contents, []);
      return;
    }
    // After its first colon, the parser's message quotes the file, which may hold secrets.
    const cause = error.code === 'MULTIPLE_DOCS' ? 'a second document begins' : error.message.split(': ')[0];
    this.problems.push({
      line: this.#lines.linePos(error.pos[0]).line,
      path: [],
      message: `is not valid YAML: ${cause}`,
    });
  }

  /** The field's line, or that of the nearest field around it. */
  lineOf(path: FieldPath): number {
    return this.#lineByPath.get(path.join('\n')) ?? (path.length === 0 ? 1 : this.lineOf(path.slice(0, -1)));
  }

  has(path: FieldPath): boolean {
    return this.#lineByPath.has(path.join('\n'));
  }

  report(path: FieldPath, message: string): void {
    this.problems.push({ line: this.lineOf(path), path, message });
  }

  #locate(node: unknown, path: FieldPath): void {
    if (isNode(node) && node.range)
      this.#lineByPath.set(path.join('\n'), this.#lines.linePos(node.range[0]).line);
  }

  #read(node: unknown, path: FieldPath): unknown {
    if (path.length > MAX_DEPTH) this.#nodesRead = Infinity;
    if (++this.#nodesRead > MAX_NODES) {
      if (!this.problems.some(({ path }) => path.length === 0))
        this.report([], 'is nested or repeated too much');
      return null;
    }
    if (isAlias(node)) {
      const target = this.#aliases.get(node);
      if (target === undefined) this.report(path, 'begins with *, so it needs quotes, as in "*-mini"');
      return this.#read(target, path);
    }
    if (isMap(node)) return this.#readMap(node.items, path);
    if (isSeq(node)) {
      return node.items.map((item, index) => {
        this.#locate(item, [...path, index]);
        return this.#read(item, [...path, index]);
      });
    }
    if (!isScalar(node)) return null;
    const text = String(node.value ?? '');
    return node.type === 'PLAIN' && /^(?:|~|null)$/i.test(text) ? null : this.#fillVariables(text, path);
  }

  /** A `Map` keeps the file's order, which an object would not for a name such as `2024`. */
  #readMap(pairs: readonly { key: unknown; value: unknown }[], path: FieldPath): Map<string, unknown> {
    const own = new Map<string, unknown>();
    const inherited: unknown[] = [];
    for (const { key, value } of pairs) {
      const name = isScalar(key) ? this.#fillVariables(String(key.value ?? ''), path) : '';
      if (name === '<<') {
        inherited.push(...[this.#read(value, [...path, name])].flat());
        continue;
      }
      const field = [...path, name];
      const firstLine = own.has(name) ? this.lineOf(field) : undefined;
      this.#locate(key as Node, field);
      if (firstLine !== undefined) this.report(field, `is given twice, first on line ${firstLine}`);
      if (name === '') this.report(field, 'needs a name, in quotes if it begins with *');
      own.set(name, this.#read(value, field));
    }
    for (const source of inherited) {
      if (!(source instanceof Map)) this.report(path, 'can merge only a map with <<');
      else for (const [name, value] of source) if (!own.has(name)) own.set(name, value);
    }
    return own;
  }

  #fillVariables(text: string, path: FieldPath): string {
    if (text.startsWith('os.environ/'))
      this.report(path, `has LiteLLM's os.environ/NAME, which here is written \${NAME}`);
    const fillOne = (_: string, reference: string): string => {
      const [, name = '', fallback] = /^\s*(\w+)\s*(?::-(.*))?$/.exec(reference) ?? [];
      const value = (Object.hasOwn(this.#env, name) && this.#env[name]?.trim()) || fallback;
      if (name === '') this.report(path, 'has a variable whose name is not made of letters, digits and _');
      else if (value === undefined)
        this.report(path, `needs the environment variable ${name}, which is unset or empty`);
      return value ?? '';
    };
    return text.replaceAll(COMMA, ',').replace(VARIABLE, fillOne).trim();
  }
}

/**
 * As in `tenants.search.key`. A typo can turn a secret into a field's name, so a name is cut short where a secret
 * could begin.
 */
export function fieldName(path: FieldPath): string {
  const steps = path.map((step) =>
    typeof step === 'number'
      ? `[${step}]`
      : `.${String(step).replace(/(?<=key[:=\s]).+|(?<=^.{12}).{20,}/isu, '…')}`,
  );
  return steps.join('').slice(1);
}
