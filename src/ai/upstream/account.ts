// Whose limits a call counts against, as far as its credential and its answer show.
import { sha256 } from '@noble/hashes/sha2.js';
import { bytesToHex } from '@noble/hashes/utils.js';
import { memoized } from '../../memo.js';
import { decode, encode, fromBase64, fromLatin1 } from '../protocol/bytes.js';
import { credentialsOf } from '../protocol/credential.js';
import { header } from '../protocol/header-values.js';
import { objectOf, parseJson } from '../protocol/json.js';
import type { HeaderRecord } from '../protocol/types.js';

/** The owner of a provider's limits. Accounts with one `id` share what is learned. */
export interface Account {
  readonly id: string;
  readonly origin: string;
  /** Stands for the credential wherever it must be stored or shown. */
  readonly credentialHash: string;
  /** The project or workspace that a header picks, where one credential spans several. */
  readonly project: string;
}

const PROJECT_HEADERS = ['openai-project', 'anthropic-workspace-id', 'x-goog-user-project'];
const JWT = /^eyJ[\w-]+\.([\w-]+)\.[\w-]*$/;
/** The claims that say whose token it is. All others change when it is renewed. */
const IDENTITY_CLAIMS = ['iss', 'tid', 'sub', 'oid', 'appid'];
const AWS_ACCESS_KEY = /Credential=(\w+)/;
const BEDROCK_KEY_PREFIX = 'bedrock-api-key-';
const GOOGLE_TOKEN_PREFIX = 'ya29.';
const GOOGLE_PROJECT = /\/projects\/[^/]+\/locations\/[^/]+/;

export const shortHash = memoized((text) => bytesToHex(sha256(encode(`tokenweir ${text}`)).subarray(0, 8)));

/** `owner` is a credential, or any text that stands for one. */
export function accountOf(origin: string, owner: string, headers: HeaderRecord): Account {
  const credentialHash = shortHash(owner);
  const named = PROJECT_HEADERS.map((name) => header(headers, name) ?? '').join('');
  const project = named && shortHash(named);
  // One of OpenAI's user keys can also span several organisations.
  const organization = header(headers, 'openai-organization');
  const id = `${origin} ${credentialHash}${project}${organization ? shortHash(organization) : ''}`;
  return { id, origin, credentialHash, project };
}

/** The account of a request that carries its own credential. */
export function callersAccount(origin: string, url: string, headers: HeaderRecord): Account {
  return accountOf(origin, lastingPart(credentialsOf(url, headers)[0] ?? '', url), headers);
}

/** What stays the same when a request is signed anew, or a token is renewed. Of a plain key that is all of it. */
function lastingPart(credential: string, url: string): string {
  if (credential.startsWith('AWS4-')) return AWS_ACCESS_KEY.exec(credential)?.[1] ?? credential;
  if (credential.startsWith(BEDROCK_KEY_PREFIX)) {
    const signedUrl = fromBase64(credential.slice(BEDROCK_KEY_PREFIX.length));
    return AWS_ACCESS_KEY.exec(signedUrl)?.[1] ?? credential;
  }
  // Google's tokens say nothing of their owner, but its limits are the project's.
  if (credential.startsWith(GOOGLE_TOKEN_PREFIX)) return GOOGLE_PROJECT.exec(url)?.[0] ?? GOOGLE_TOKEN_PREFIX;
  const payload = JWT.exec(credential)?.[1];
  if (payload === undefined) return credential;
  const claims = objectOf(parseJson(decode(fromLatin1(fromBase64(payload)))));
  return (claims.sub ?? claims.oid)
    ? JSON.stringify(IDENTITY_CLAIMS.map((name) => claims[name]))
    : credential;
}

/** Whether a key is a cloud's short-lived token, which goes as a Bearer whatever the API. */
export function isCloudToken(key: string): boolean {
  return key.startsWith(GOOGLE_TOKEN_PREFIX) || key.startsWith(BEDROCK_KEY_PREFIX) || JWT.test(key);
}

/** The headers that a SigV4 signature covers, along with the body; `undefined` for a request that is not signed. */
export function signedHeaders(headers: HeaderRecord): string[] | undefined {
  return /^AWS4-.*SignedHeaders=([^,\s]+)/.exec(header(headers, 'authorization') ?? '')?.[1]?.split(';');
}

export function organizationOf(answerHeaders: HeaderRecord): string | undefined {
  return header(answerHeaders, 'openai-organization') || header(answerHeaders, 'anthropic-organization-id');
}
