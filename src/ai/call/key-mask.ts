// Some providers quote a credential in their errors, and an error can come inside a 200.
import { ByteSearch } from '../protocol/byte-search.js';
import { decode, join, NO_BYTES } from '../protocol/bytes.js';
import type { HeaderRecord } from '../protocol/types.js';
import type { Receiver } from './types.js';

/** A shorter key is not looked for in headers, since it could be there by chance. */
export const SHORTEST_SOUGHT_KEY = 8;
/** A shorter key, such as `ollama`, could be in an answer by chance. */
const SHORTEST_UNIQUE_KEY = 16;
/**
 * Headers whose values are not secret. Blanking those would spoil an error that names them, such as an unknown API
 * version.
 */
const NO_SECRET = /^(?:accept|content-type|user-agent)$|-(?:version|beta)$/i;
/** Text that shows an error. Nothing that a model wrote can match, since quotes inside a JSON string are escaped. */
const ERROR_SIGN = /"error"\s*:\s*[{"]|:\s*"(?:error|(?:response\.)?failed)"|\nevent: ?error|^\n\s*</;
const LONGEST_ERROR_SIGN = 32;
const ASTERISK = 0x2a;

interface Secrets {
  readonly key: string | undefined;
  readonly everywhere: readonly ByteSearch[];
  readonly inErrors: readonly ByteSearch[];
}

/** Each upstream's secrets, cached under its `headers` map for as long as its key stays the same. */
const latestSecrets = new WeakMap<object, Secrets>();

/**
 * Blanks secrets out of an answer's headers and body, however the body is split, and leaves its length as it was. A
 * long key is blanked everywhere. A short one, and the words of the upstream's own `headers` (as in `Bearer KEY`), may
 * be ordinary words, so they are blanked only once the answer has shown an error.
 */
export function maskingSecrets(
  key: string | undefined,
  headers: ReadonlyMap<string, string>,
  receiver: Receiver,
): Receiver {
  let secrets = latestSecrets.get(headers);
  if (!secrets || secrets.key !== key) {
    secrets = secretsOf(key, headers);
    latestSecrets.set(headers, secrets);
  }
  return secrets.inErrors.length === 0 ? receiver : new Mask(secrets, receiver);
}

function secretsOf(key: string | undefined, headers: ReadonlyMap<string, string>): Secrets {
  const token = key?.replace(/^Bearer /, '');
  const keys = token ? [token] : [];
  const words = [...headers]
    .flatMap(([name, value]) => (NO_SECRET.test(name) ? [] : value.split(/\s+/)))
    .filter((word) => word.length >= SHORTEST_SOUGHT_KEY);
  const unique = keys.filter(({ length }) => length >= SHORTEST_UNIQUE_KEY);
  return { key, everywhere: spellingsOf(unique), inErrors: spellingsOf([...keys, ...words]) };
}

/** JSON may escape a slash. The longest come first, since they may contain the others. */
function spellingsOf(secrets: readonly string[]): ByteSearch[] {
  return secrets
    .flatMap((secret) => (secret.includes('/') ? [secret, secret.replaceAll('/', '\\/')] : secret))
    .sort((a, b) => b.length - a.length)
    .map((spelling) => new ByteSearch(spelling));
}

class Mask implements Receiver {
  readonly #inErrors: readonly ByteSearch[];
  readonly #receiver: Receiver;
  /** What is blanked from now on. */
  #secrets: readonly ByteSearch[];
  #mayShowError = false;
  #lastText = '\n';
  /**
   * The last bytes, while they could be the start of a secret. The end of an event never is, so no event is delayed.
   */
  #buffered = NO_BYTES;

  constructor({ everywhere, inErrors }: Secrets, receiver: Receiver) {
    this.#secrets = everywhere;
    this.#inErrors = inErrors;
    this.#receiver = receiver;
  }

  onHead(status: number, headers: HeaderRecord): void {
    if (status >= 300) this.#secrets = this.#inErrors;
    this.#mayShowError =
      this.#secrets.length < this.#inErrors.length &&
      /json|event-stream|html/i.test(String(headers['content-type'] ?? 'json'));
    this.#receiver.onHead(status, this.#secrets.reduce(withoutSecret, headers));
  }

  onData(chunk: Uint8Array): void {
    if (this.#mayShowError) this.#lookForError(chunk);
    let bytes = this.#buffered.length === 0 ? chunk : join([this.#buffered, chunk]);
    let bufferFrom = bytes.length;
    for (const secret of this.#secrets) {
      const { length } = secret.text;
      let at = secret.startIn(bytes, 0);
      for (; at + length <= bytes.length; at = secret.startIn(bytes, at + length)) {
        if (bytes === chunk) bytes = new Uint8Array(chunk);
        bytes.fill(ASTERISK, at, at + length);
      }
      bufferFrom = Math.min(bufferFrom, at);
    }
    const isWhole = bufferFrom === bytes.length;
    this.#buffered = isWhole ? NO_BYTES : bytes.subarray(bufferFrom);
    if (bufferFrom > 0) this.#receiver.onData(isWhole ? bytes : bytes.subarray(0, bufferFrom));
  }

  #lookForError(chunk: Uint8Array): void {
    const text = this.#lastText + decode(chunk);
    // The space keeps the start of the tail from passing for the start of the body.
    this.#lastText = ` ${text.slice(-LONGEST_ERROR_SIGN)}`;
    if (!ERROR_SIGN.test(text)) return;
    this.#secrets = this.#inErrors;
    this.#mayShowError = false;
  }

  onEnd(): void {
    if (this.#buffered.length > 0) this.#receiver.onData(this.#buffered);
    this.#receiver.onEnd();
  }

  onError(error: unknown): void {
    this.#receiver.onError(error);
  }
}

function withoutSecret(headers: HeaderRecord, { text: secret }: ByteSearch): HeaderRecord {
  let masked = headers;
  for (const name in headers) {
    const value = headers[name];
    if (value === undefined || !String(value).includes(secret)) continue;
    const mask = (text: string): string => text.replaceAll(secret, '*'.repeat(secret.length));
    masked = { ...masked, [name]: typeof value === 'string' ? mask(value) : value.map(mask) };
  }
  return masked;
}
