// Stored state is what a provider keeps for an account: responses, conversations, files, caches and the like.
// This finds the ids by which a request refers to some.
import { isObject, MAX_DEPTH, objectOf } from './json.js';
import type { AiRequest, JsonObject } from './types.js';

/**
 * How certain it is that an id names stored state.
 * - `sure`: it does, whether or not we have seen that state made.
 * - `holder`: it does, and that state contains more, as a vector store contains files. The answer may name those.
 * - `possible`: the caller may have invented the id, as it may for an input item.
 */
export type ReferenceKind = 'holder' | 'sure' | 'possible';

/** This much of an id, or of encrypted content, tells it from any other. */
export const ID_PREFIX_LENGTH = 512;
/** Collecting stops at one more than this, so that a caller can tell that there were too many. */
export const MAX_REFERENCES = 10_000;
const LONGEST_FIELD_NAME = 64;

/** Google takes each field in snake case and in camel case. */
function byBareName(names: Partial<Record<ReferenceKind, string[]>>): Map<string, ReferenceKind> {
  return new Map(
    Object.entries(names).flatMap(([kind, list]) => list.map((name) => [bare(name), kind as ReferenceKind])),
  );
}

function bare(name: string): string {
  return name.replaceAll('_', '').toLowerCase();
}

/** Fields whose value is an id, or a list of them. */
const ID_FIELDS = byBareName({
  holder: ['vector_store_id', 'vector_store_ids', 'file_search_store_names'],
  sure: [
    'previous_response_id',
    'previous_message_id',
    'previous_interaction_id',
    'conversation',
    'container',
    'container_id',
    'file_id',
    'file_ids',
    'input_file_id',
    'input_file_ids',
    'training_file',
    'validation_file',
    'file_uri',
    'cached_content',
    'encrypted_content',
    'fallback_credit_token',
    'continuation_token',
  ],
  possible: ['skill_id', 'environment'],
});
/** Fields whose value is an object with an `id` or a `token`, or a list of them. */
const OBJECT_FIELDS = byBareName({
  sure: ['prompt', 'conversation', 'container', 'resumption'],
  possible: ['input', 'items', 'audio', 'video', 'voice', 'environment'],
});
/** These refer to stored state if they hold a name such as `files/ID`, and not a public address. */
const NAMING_FIELDS = new Set(['uri', 'file_name', 'rag_corpus', 'model'].map(bare));
/**
 * Names of fields that may hold an id. It applies to queries, forms and the top level of a body that is not metered.
 */
const LIKE_ID_FIELD = /^(?:ids?|names|after|before)$|[a-z]Ids?$|_ids?$/;
/** Schemas, and the arguments and results of tools, are the caller's or the model's words and refer to nothing. */
const CALLERS_OWN = new Set(
  ['parameters', 'input_schema', 'schema', 'args', 'metadata', 'response'].map(bare),
);
/** Most fields of most requests, which need none of the tests above. */
const PLAIN_FIELDS = new Set(['role', 'type', 'text', 'content', 'messages', 'parts', 'name', 'description']);

/** In text that is not parsed: a quoted string that begins as providers' ids do, and is neither a key nor a `custom_id`. */
const ID_IN_TEXT =
  /"(?=[a-z])(?<!"custom_id"\s{0,8}:\s{0,8}")((?:(?:file|resp|conv|vs|cntr|container|msg|rs|fc|skill|asst|thread|batch|video)[-_]|ft:|(?:https:[^"]{1,200}\/)?(?:files|cachedContents|fileSearchStores)\\?\/)[\w:./\\=-]{1,512})"(?!\s{0,8}:)/g;

/** Google's name for something, such as `files/ID`, alone or at the end of its URL. */
const RESOURCE_NAME = /^(?:https?:\/\/[^/]+(?:\/\w+)?\/v\d\w*\/)?([a-z]+(?:s|ora)\/[^?#]+)/i;
/** A plural, such as `files` or `corpora`. */
const COLLECTION = /^[a-z_-]+(?:s|ora)$/i;
/** These collections contain nothing that a caller has stored, so anyone may list them or name their items. */
const SHARED_COLLECTION =
  /^(?:projects|locations|publishers|models|engines|voices|tags|props|metrics|stats|status|credits|limits|providers|endpoints)$/i;
/** Words that stand where an id could, as in `/messages/batches` or `/responses/compact`. */
const NOT_AN_ID =
  /^(?:batches|runs|characters|edits|extensions|generations|variations|compact|input_tokens|count_tokens|v\d+(?:alpha|beta)?\d*)$/i;
const AZURE_DEPLOYMENT = /\/openai\/deployments(?:\/[^/]+)?/i;

export type ReferredIds = ReadonlyMap<string, ReferenceKind>;

/** Collects the ids that one request refers to, in its own order. */
export class References extends Map<string, ReferenceKind> {
  /**
   * Adds an id, or a list of them. Google's names for files, such as `files/ID` or a URL that ends with that, give
   * their ids. Any other URL is skipped, since no provider account stores it.
   */
  add(written: unknown, kind: ReferenceKind): void {
    if (Array.isArray(written)) for (const each of written) this.add(each, kind);
    if (typeof written !== 'string' || written === '' || this.size > MAX_REFERENCES) return;
    const id = written.slice(0, ID_PREFIX_LENGTH);
    for (const each of idsInName(id) ?? (id.includes('://') ? [] : [id]))
      if (kind === 'holder' || (this.get(each) ?? 'possible') === 'possible') this.set(each, kind);
  }

  /** The fields of a query or a form, where `video[id]` and `file_ids[]` count by their last word. */
  addFields(fields: Iterable<[name: string, value: unknown]>): void {
    for (const [name, value] of fields) {
      const field =
        name
          .slice(-LONGEST_FIELD_NAME)
          .match(/[a-z]\w*/gi)
          ?.at(-1) ?? '';
      if (LIKE_ID_FIELD.test(field) || ID_FIELDS.has(bare(field))) this.add(value, 'possible');
      else if (typeof value === 'string' && value.startsWith('{')) this.addText(value);
    }
  }

  /** Whatever looks like an id in JSON that is not parsed, such as the lines of a batch. */
  addText(text: string): void {
    for (const [, id = ''] of text.matchAll(ID_IN_TEXT)) {
      if (this.size > MAX_REFERENCES) return;
      if (!this.has(id)) this.add(id.replaceAll('\\', ''), 'possible');
    }
  }

  /** `hasOwnNames` is for a prompt's variables, which the caller may name `metadata` or anything else. */
  addJson(value: unknown, depth = 0, hasOwnNames = false): void {
    if (typeof value !== 'object' || value === null || depth > MAX_DEPTH) return;
    if (Array.isArray(value)) {
      for (const item of value) this.addJson(item, depth + 1);
      return;
    }
    const object = value as JsonObject;
    if (object.type === 'item_reference') this.add(object.id, 'sure');
    const isToolUse = depth > 0 && typeof object.type === 'string' && object.type.endsWith('tool_use');
    for (const field in object) {
      const inner = object[field];
      if (typeof inner === 'number' || typeof inner === 'boolean') continue;
      if (!hasOwnNames && !PLAIN_FIELDS.has(field)) {
        const name = bare(field.slice(0, LONGEST_FIELD_NAME));
        if (CALLERS_OWN.has(name) || (isToolUse && field === 'input')) continue;
        this.#addField(name, inner);
      }
      this.addJson(inner, depth + 1, field === 'variables');
    }
  }

  #addField(bareName: string, value: unknown): void {
    const idKind = ID_FIELDS.get(bareName);
    if (idKind) this.add(value, idKind);
    const objectKind = OBJECT_FIELDS.get(bareName);
    if (objectKind)
      for (const item of [value].flat()) if (isObject(item)) this.add(item.id ?? item.token, objectKind);
    if (typeof value !== 'string' || !NAMING_FIELDS.has(bareName)) return;
    if (isFineTune(value) || idsInName(value.slice(0, ID_PREFIX_LENGTH))) this.add(value, 'possible');
  }
}

/** Every id in a request's path, query, model and JSON. */
export function referencesOf(request: AiRequest, path: string, query: string): References {
  const references = pollReference(request);
  const { body, metering, model } = request;
  references.addJson(body?.json);
  if (model !== undefined && isFineTune(model)) references.add(model, 'possible');
  if (query !== '') references.addFields(new URLSearchParams(query));
  if (metering !== 'metered' && body) {
    references.addFields(Object.entries(body.json));
    // Google lets an upload choose its name, and whoever had that name before would own the new file.
    references.add(objectOf(body.json.file).name, 'possible');
  }
  if (metering !== 'metered' || request.dialect === 'gemini') references.add(readPath(path).ids, 'holder');
  return references;
}

/** Only the background answer that a request polls, if it does. */
export function pollReference({ polls }: AiRequest): References {
  const references = new References();
  references.add(polls, 'holder');
  return references;
}

/** The id of the one thing that a path such as `/v1/files/ID` names, and `undefined` if that is a part of another. */
export function soleIdIn(path: string): string | undefined {
  const { ids } = readPath(path);
  return ids.length === 1 && path.endsWith(`/${ids[0]}`) ? ids[0] : undefined;
}

/** As OpenAI and Azure name a model that a customer has trained. */
export function isFineTune(model: string): boolean {
  return model.startsWith('ft:') || model.includes('.ft-');
}

/** Whether a request lists a whole collection of the account, such as `/v1/files`, and not a part of one stored thing. */
export function asksForList(method: string, path: string, query: string): boolean {
  const isRead = method === 'GET' || method === 'HEAD' || /method=/i.test(String(new URLSearchParams(query)));
  const { ids, endsInCollection } = readPath(path);
  return isRead && endsInCollection && ids.length === 0;
}

/** The ids in a name such as `fileSearchStores/A/documents/B`, or `undefined` if it is no such name. */
export function idsInName(written: string): string[] | undefined {
  const name = written.includes('/') ? RESOURCE_NAME.exec(written)?.[1] : undefined;
  const ids = name === undefined ? [] : readPath(name).ids;
  return ids.length > 0 ? ids : undefined;
}

/** APIs name a collection by a plural, and what follows it is an id, with perhaps a verb such as `:cancel`. */
function readPath(path: string): { ids: string[]; endsInCollection: boolean } {
  const ids: string[] = [];
  let collection: string | undefined;
  for (const segment of path.replace(AZURE_DEPLOYMENT, '').replace(/%3a/gi, ':').split('/')) {
    const word = isFineTune(segment) ? segment : segment.replace(/:.*/, '');
    if (word === '') continue;
    const isMember = collection !== undefined && !NOT_AN_ID.test(word);
    if (isMember && (isFineTune(word) || !SHARED_COLLECTION.test(collection as string))) ids.push(word);
    collection = !isMember && COLLECTION.test(word) ? word : undefined;
  }
  return { ids, endsInCollection: collection !== undefined && !SHARED_COLLECTION.test(collection) };
}
