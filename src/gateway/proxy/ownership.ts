// On a shared key all tenants' files, responses and the like lie in one account, and only the gateway keeps them apart.
import {
  type AiRequest,
  asksForList,
  type Destination,
  header,
  MAX_REFERENCES,
  type References,
  RefusalError,
  referencesOf,
  structureProblem,
  type Upstream,
} from '../../ai/gateway.js';
import type { Registry } from '../registry/registry.js';
import type { Tenant } from '../registry/tenant.js';
import type { Inbound } from './permission.js';
import { isMultipart, type Received } from './read-body.js';

const LONGEST_URL_ENCODED_BYTES = 64 * 1024;
/**
 * An object's opening `{"`, read as Latin-1, after any byte order mark, white space, brackets, or zeros of UTF-16.
 * A bracket alone would not do, since one piece in a hundred of an uploaded video begins with one.
 */
const STARTS_AS_JSON = /^[\xef\xbb\xbf\xfe\xff\0\s[]*\{[\0\s]*"/;
/** Each line of a batch has one of these fields, which shows even in a piece that begins in the middle of a line. */
const BATCH_FIELD = /"(?:custom_id|contents)"\s{0,8}:/;
/** No encoder escapes a letter, a digit or a mark that ids have, and none writes JSON with zeros in it. */
const DISGUISED = /\0|(?<!\\)(?:\\\\)*\\u00(?:2[d-f]|3[\da]|[46][1-9a-f]|5[\daf]|7[\da])/i;

/** Every id that a tenant's request refers to, wherever it stands. Throws a `RefusalError` if some could be missed. */
export function allReferences(
  received: Received,
  request: AiRequest,
  form: FormData | undefined,
): References {
  const { target, body } = received;
  const references = referencesOf(request, target.path, target.query);
  if (form) references.addFields(form);
  if (body && (request.metering === 'unmetered' || request.metering === 'free') && !isReadWhole(request))
    addUnparsed(references, received, body, form);
  if (references.size <= MAX_REFERENCES) return references;
  throw new RefusalError(400, 'TOO_MANY_IDS', `The request refers to over ${MAX_REFERENCES} stored ids`);
}

function isReadWhole({ body }: AiRequest): boolean {
  return body !== undefined && structureProblem(body.text, body.json) === undefined;
}

/** The provider may yet read ids from it: from the lines of a batch, say, or from the first of two equal keys. */
function addUnparsed(
  references: References,
  { headers }: Received,
  body: Buffer,
  form: FormData | undefined,
): void {
  const text = body.toString('latin1');
  const hasBatchLines = BATCH_FIELD.test(text);
  // A part of a large upload is a form with no purpose.
  const purpose = form?.getAll('purpose').join();
  const isJson = form
    ? /batch/i.test(purpose ?? '') || (!purpose && hasBatchLines)
    : STARTS_AS_JSON.test(text);
  if (isJson && DISGUISED.test(text))
    throw new RefusalError(400, 'UNREADABLE_REQUEST', 'JSON must be UTF-8, with no escaped ASCII letters');
  if (!form && isMultipart(headers))
    throw new RefusalError(400, 'UNREADABLE_REQUEST', 'The body is not a valid form');
  if (isJson || hasBatchLines) references.addText(text);
  else if (/urlencoded/i.test(header(headers, 'content-type') ?? ''))
    references.addFields(new URLSearchParams(text.slice(0, LONGEST_URL_ENCODED_BYTES)));
}

/** Whether another tenant made a stored id. An id with no owner is anyone's. */
export function belongsToAnother(owner: string | undefined, tenant: Tenant): boolean {
  return owner !== undefined && owner !== tenant.storedName;
}

/** Why the call would show or use what another tenant has stored, if it would. */
export function ownershipObjection(
  registry: Registry,
  tenant: Tenant,
  { method, target, request, owners }: Inbound,
  { member }: Destination,
): RefusalError | undefined {
  if (!registry.config.hasTenants) return undefined;
  if (owners.some((owner) => belongsToAnother(owner, tenant)))
    return new RefusalError(403, 'ID_NOT_ALLOWED', 'The request refers to an id that another tenant made');
  const isList = request.metering === 'unmetered' && asksForList(method, target.path, target.query);
  if (!isList || !sharesAccount(registry, tenant, member?.upstream as Upstream)) return undefined;
  const message = `${target.path.slice(0, 200)} would list what other tenants have stored. Ask for each by its id`;
  return new RefusalError(403, 'LIST_NOT_ALLOWED', message);
}

function sharesAccount({ tenants, routing }: Registry, tenant: Tenant, upstream: Upstream): boolean {
  const mayBeSame = (name: string): boolean =>
    mayBeOneAccount(upstream, routing.router.upstreams.get(name) as Upstream);
  return tenants.some(
    (other) => other.name !== tenant.name && (other.config.upstreams?.some(mayBeSame) ?? true),
  );
}

/** Two keys can open one project, so only the file's `account`s tell apart two upstreams on one host. */
function mayBeOneAccount(a: Upstream, b: Upstream): boolean {
  const areNamed = a.settings.account !== undefined && b.settings.account !== undefined;
  return areNamed ? a.settings.account === b.settings.account : a.origin === b.origin;
}
