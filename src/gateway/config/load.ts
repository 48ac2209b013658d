import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { badInput, invalid } from '../../errors.js';
import { checkAcrossFields } from './across-fields.js';
import { ConfigDocument, type Environment, type FieldPath, fieldName, type Problem } from './document.js';
import { adminAccessSchema, type Config, fileSchema } from './schema.js';
import { DEFAULT_CONFIG_FILE } from './template.js';
import { baseUrl, problemsIn } from './values.js';

interface Source {
  /** Names the file in errors. A relative path is taken from its folder. */
  path?: string | undefined;
  env?: Environment | undefined;
}

export async function loadConfig(path: string): Promise<Config> {
  return parseConfig(await readText(path), { path });
}

/** Reads only these fields, because the rest may name variables that only the gateway has, such as providers' keys. */
export async function loadAdminAccess(path: string): Promise<Pick<Config, 'host' | 'port' | 'adminKey'>> {
  const text = await readText(path);
  const { data } = new ConfigDocument(text, process.env);
  const fields = data instanceof Map && {
    host: data.get('host'),
    port: data.get('port'),
    adminKey: data.get('adminKey'),
  };
  // If even those are wrong, parsing the whole file throws an error that says where.
  return adminAccessSchema.safeParse(fields).data ?? parseConfig(text, { path });
}

function readText(path: string): Promise<string> {
  return readFile(path, 'utf8').catch((cause: NodeJS.ErrnoException) => {
    const reason =
      cause.code === 'ENOENT'
        ? 'does not exist; `tokenweir init` writes one'
        : `cannot be read (${cause.code})`;
    throw badInput(`${path} ${reason}`, { cause });
  });
}

/** Throws one error that lists every problem by line and field. */
export function parseConfig(
  text: string,
  { path = DEFAULT_CONFIG_FILE, env = process.env }: Source = {},
): Config {
  if (text.includes('\0')) throw badInput(`${path} is not UTF-8 text; save it as UTF-8`);
  const document = new ConfigDocument(text, env);
  const fields = readFields(document);
  const config = fields && { ...fields, text, folder: resolve(dirname(path)) };
  if (config !== undefined) checkAcrossFields(config, document);
  if (config === undefined || document.problems.length > 0) {
    const lines = document.problems
      .toSorted((a, b) => a.line - b.line)
      .map((problem) => describe(path, problem));
    throw badInput(lines.join('\n'));
  }
  return config;
}

/** What `--upstream` means: callers send their own keys, and wait for as long as they care to. */
export function upstreamConfig(url: string): Config {
  const parsed = baseUrl.safeParse(url);
  if (!parsed.success) {
    throw invalid(
      '--upstream',
      'an http:// or https:// URL with no password or query',
      url.replace(/[^/]*@|\?.*/g, '…'),
    );
  }
  const upstreams = new Map([['default', { url }]]);
  return { ...fileSchema.parse({ store: 'memory', upstreams }), maxWait: Infinity };
}

function readFields(document: ConfigDocument): Config | undefined {
  if (document.data === undefined) return undefined;
  const reported = document.problems.map(({ path }) => path);
  const result = fileSchema.safeParse(document.data ?? {});
  // An unset variable leaves an empty value, which needs no second complaint.
  for (const { path, message } of result.error ? problemsIn(result.error) : [])
    if (!reported.some((known) => isWithin(path, known))) document.report(path, message);
  return result.data;
}

function isWithin(path: FieldPath, outer: FieldPath): boolean {
  return outer.every((step, index) => path[index] === step);
}

function describe(file: string, { line, path, message }: Problem): string {
  return `${file}, line ${line}: ${path.length === 0 ? 'the file' : fieldName(path)} ${message}`;
}
