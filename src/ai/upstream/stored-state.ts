// Stored state is what a provider keeps under an id, such as a file, a batch or a response. One record for each id says
// which tenant made it, and at which upstream. A call that refers to the id must go to that upstream, and a gateway
// takes such a call only from that tenant.
import { boundedCache } from '../../bounded-cache.js';
import type { Ledger } from '../../stores/store.js';
import { DAY_MS } from '../../time/duration.js';
import { decode } from '../protocol/bytes.js';
import { isGiven } from '../protocol/json.js';
import { ID_PREFIX_LENGTH, idsInName, type ReferredIds, soleIdIn } from '../protocol/references.js';
import type { AiRequest } from '../protocol/types.js';
import { shortHash } from './account.js';

export interface Maker {
  /** Where upstreams have names. */
  readonly upstream?: string | undefined;
  /** With none, anyone may use it: there were no tenants, or it is older than its record. */
  readonly tenant?: string | undefined;
  /** For a background answer, what its polls are counted under. The model is as its caller named it. */
  readonly background?: { readonly user: string; readonly model: string | undefined } | undefined;
}

/** What a call refers to, with the maker of each id that has a record. */
export interface StoredState {
  readonly references: ReferredIds;
  readonly makers: ReadonlyMap<string, Maker>;
}

/** A call that refers to stored state must go to this upstream, which is `undefined` if it is not known. */
export interface Home {
  readonly upstream: string | undefined;
}

/** How the ids in a call's answer are to be recorded. */
export interface NewState {
  readonly tenant: string | undefined;
  readonly referred: StoredState | undefined;
  readonly answer: 'creation' | 'reading' | 'download' | 'deletion';
  /** False for a response with `store: false`, of which only the files and encrypted content can be used again. */
  readonly isStored: boolean;
  /** Whether the provider keeps what the answer names until it is deleted, and not for 30 days. */
  readonly isLasting: boolean;
  readonly background: { readonly model: string | undefined } | undefined;
}

/** Reads one answer as it goes by. */
export interface StateRecorder {
  push(chunk: Uint8Array): void;
  /** Resolves when the ids seen so far are in the store. */
  written(): Promise<unknown>;
}

/** Providers keep a response for 30 days. The record of an id that is still in use is renewed. */
const KEPT_MS = 30 * DAY_MS;
const MAX_REMEMBERED = 20_000;
/** A batch holds this many requests, each of which may leave a stored response. */
const MAX_PER_ANSWER = 50_000;

const DOWNLOAD_PATH = /(?:\/content|\/results|:download)\/?$/i;
const LONGEST_ECHO = 16_384;
/** An answer's fields that may hold an id. */
const ID_FIELD = [
  'id',
  'name',
  'uri',
  'token',
  'encrypted_content',
  'fallback_credit_token',
  'continuationToken',
  'result_files',
  'responsesFile',
  'container_id',
  'fine_tuned_model\\w{0,20}',
].join('|');
/**
 * A field such as `file_id` or `output_file_id`, but not `profile_id`. It is found by its end and checked backwards,
 * because trying it at every quote is three times slower.
 */
const FILE_ID_FIELD = 'file_id(?<="(?:\\w{0,20}_)?file_id)';
/** A string with no escapes, or the start of a long one. */
const ID_VALUE = `[^"\\\\]{${ID_PREFIX_LENGTH}}|[^"\\\\]+(?=")`;
/** The start of an object that only repeats the caller's or the model's words, whose ids are not the provider's. */
const ECHO = `"(?:metadata|attributes|input|args|arguments)"\\s*:\\s*\\{[^{}]{0,${LONGEST_ECHO}}`;
/** The quotes of JSON inside a string are escaped, so no text can match. */
const ID_IN_ANSWER = new RegExp(
  `(?:"(${ID_FIELD})|(${FILE_ID_FIELD}))"\\s*:[\\s[]*"(${ID_VALUE})|${ECHO}`,
  'g',
);
/** A shorter `token` is a piece of the model's text, among its `logprobs`. */
const SHORTEST_TOKEN = 24;
const LONGEST_FIELD = ID_PREFIX_LENGTH + 100;
const FILE_FIELD = /file/i;

/** A sure reference counts before a possible one, and a later before an earlier. */
export function homeOf(state: StoredState | undefined): Home | undefined {
  if (!state) return undefined;
  const all = [...state.references].reverse();
  const sure = all.filter(([, kind]) => kind !== 'possible');
  const upstream = [...sure, ...all].map(([id]) => state.makers.get(id)?.upstream).find(isGiven);
  return sure.length > 0 || upstream !== undefined ? { upstream } : undefined;
}

/** The maker of the background answer that a request polls, if that was made through us. */
export function polledMaker({ polls }: AiRequest, state: StoredState | undefined): Maker | undefined {
  const maker = polls === undefined ? undefined : state?.makers.get(polls.slice(0, ID_PREFIX_LENGTH));
  return maker?.background && maker;
}

/** A poll is priced as its answer's model, and counted for the same user. */
export function asPollOf(request: AiRequest, { background }: Maker): AiRequest {
  return { ...request, model: background?.model, user: background?.user };
}

/** `undefined` if the answer can tell of no change to stored state, as that to an embedding or a plain message cannot. */
export function newStateOf(
  request: AiRequest,
  method: string,
  path: string,
  tenant: string | undefined,
  referred: StoredState | undefined,
): NewState | undefined {
  if (!mayChangeState(request, method, path)) return undefined;
  const { api, body, model, extras } = request;
  const answer = answerOf(request, method, path);
  const isStored =
    api !== 'responses' ||
    body?.json.store !== false ||
    Boolean(extras.background || extras.continues?.grows);
  const isLasting = (api === undefined && answer !== 'download') || extras.continues?.grows === true;
  const background = extras.background ? { model } : undefined;
  return { tenant, referred, answer, isStored, isLasting, background };
}

function answerOf({ polls }: AiRequest, method: string, path: string): NewState['answer'] {
  if (method === 'DELETE') return 'deletion';
  if (method === 'POST' && polls === undefined) return 'creation';
  return DOWNLOAD_PATH.test(path) ? 'download' : 'reading';
}

function mayChangeState(
  { api, metering, body, extras, polls }: AiRequest,
  method: string,
  path: string,
): boolean {
  // Taking a file out of a vector store does not delete the file.
  if (method === 'DELETE') return soleIdIn(path) !== undefined;
  // What a background response or a batch has made is first seen when it is polled.
  if (polls !== undefined) return true;
  if (metering === 'free') return false;
  const { store, thread, container, resumption, fallbacks } = body?.json ?? {};
  if (api === 'chat') return Boolean(store) || extras.audioOutput;
  if (api === 'messages')
    return extras.toolUses > 0 || [thread, container, resumption, fallbacks].some(isGiven);
  return api === undefined || api === 'responses' || api === 'compact' || api === 'interactions';
}

/** The records, in notes that a fleet shares. Only hashes of ids are stored. */
export class StateMakers {
  readonly #ledger: Ledger;
  readonly #known = boundedCache<Maker>(MAX_REMEMBERED, DAY_MS);

  constructor(ledger: Ledger) {
    this.#ledger = ledger;
  }

  /** The makers of those ids that have a record. It rejects if the store is needed, and down. */
  async find(ids: Iterable<string>): Promise<Map<string, Maker>> {
    const makers = new Map<string, Maker>();
    await Promise.all(
      Array.from(ids, async (id) => {
        const key = noteKey(id);
        const maker = this.#known.get(key) ?? (await this.#read(key));
        if (maker) makers.set(id, maker);
      }),
    );
    return makers;
  }

  /**
   * Records the ids in a successful answer as its tenant's. An id that the call referred to, and that has no record, was
   * made elsewhere or earlier. It is recorded as anyone's, and so are the ids that the answer lists inside it.
   */
  recorder(state: NewState, upstream: string | undefined, user: string): StateRecorder {
    const { tenant, referred, answer, isStored, isLasting } = state;
    if (answer === 'deletion') return this.#expireRecords(referred);
    const own = { upstream, tenant, background: state.background && { ...state.background, user } };
    const writes: Promise<void>[] = [];
    const keepMs = isLasting ? Infinity : KEPT_MS;
    let mayShowOlder = false;
    for (const [id, kind] of referred?.references ?? []) {
      const maker = referred?.makers.get(id);
      if (kind === 'holder' && maker?.tenant === undefined) mayShowOlder = true;
      if (kind !== 'possible' && !maker) writes.push(this.#record(id, { upstream }, keepMs, false));
    }
    let isFirst = true;
    const push = idReader((id, field) => {
      const isFile = FILE_FIELD.test(field);
      const isMade = answer === 'creation' && !isFile;
      const isCreated = isMade && isFirst;
      isFirst = false;
      if (referred?.references.has(id) || writes.length >= MAX_PER_ANSWER) return;
      if (field === 'id' && !isStored) return;
      // A download is the caller's own data, or a batch's results, whose responses are stored.
      if (answer === 'download' && !id.startsWith('resp_')) return;
      const maker = mayShowOlder && !isMade ? { upstream } : own;
      writes.push(this.#record(id, maker, isFile ? Infinity : keepMs, isCreated));
    });
    return { push, written: () => Promise.all(writes) };
  }

  /** The record of what has been deleted lasts 30 days more, in case the provider is slow to forget it. */
  #expireRecords(state: StoredState | undefined): StateRecorder {
    const writes = [...(state?.makers ?? [])]
      .filter(([id]) => state?.references.get(id) === 'holder')
      .map(([id, maker]) => this.#ledger.writeNote(noteKey(id), JSON.stringify(maker), KEPT_MS));
    return { push(): void {}, written: () => Promise.all(writes) };
  }

  async #read(key: string): Promise<Maker | undefined> {
    const note = await this.#ledger.readNote(key);
    if (!note) return undefined;
    const maker: Maker = JSON.parse(note.text);
    this.#known.set(key, maker);
    if (note.expiresInMs < KEPT_MS - DAY_MS) void this.#ledger.writeNote(key, note.text, KEPT_MS);
    return maker;
  }

  /**
   * The first record stands, unless it names no tenant and the id `isCreated` just now, as a name that is used
   * again may be.
   */
  async #record(id: string, maker: Maker, keepMs: number, isCreated: boolean): Promise<void> {
    const key = noteKey(id);
    const stands = (earlier: Maker | undefined): boolean =>
      earlier !== undefined && (earlier.tenant !== undefined || !isCreated);
    if (stands(this.#known.get(key))) return;
    this.#known.set(key, maker);
    const text = JSON.stringify(maker);
    try {
      const note = await this.#ledger.claimNote(key, text, keepMs);
      if (!note) return;
      const earlier: Maker = JSON.parse(note.text);
      if (stands(earlier)) return void this.#known.set(key, earlier);
    } catch {
      // A write is kept until the store is back. It must not open to anyone an id that may have an owner there.
      if (maker.tenant === undefined && !isCreated) return void this.#known.delete(key);
    }
    await this.#ledger.writeNote(key, text, keepMs);
  }
}

/** Finds each id in an answer, with the name of its field, however the answer is split. */
function idReader(onId: (id: string, field: string) => void): (chunk: Uint8Array) => void {
  let tail = '';
  return (chunk) => {
    const text = tail + decode(chunk);
    let tailFrom = text.length - LONGEST_FIELD;
    for (const match of text.matchAll(ID_IN_ANSWER)) {
      const { 0: whole, 1: idField, 2: fileIdField, 3: written = '', index } = match;
      const field = idField ?? fileIdField;
      const end = index + whole.length;
      const isUnfinished = field === undefined && end === text.length;
      tailFrom = isUnfinished ? index : Math.max(tailFrom, end);
      if (field === undefined || (field === 'token' && written.length < SHORTEST_TOKEN)) continue;
      // A tool has a `name` too, and a web page a `uri`.
      const id = idsInName(written)?.at(-1) ?? (field === 'name' || field === 'uri' ? undefined : written);
      if (id !== undefined) onId(id, field);
    }
    tail = text.slice(Math.max(0, tailFrom));
  };
}

function noteKey(id: string): string {
  return `state ${shortHash(id)}`;
}
