import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { isIP } from 'node:net';
import { matchesPattern } from '../../pattern.js';
import type { Config } from '../config/schema.js';
import { isLoopback, lendsKeysToAnyone } from './exposure.js';

type RequestHead = Pick<IncomingMessage, 'headers' | 'httpVersion'>;

const PROXY_HEADERS = [
  'forwarded',
  'x-forwarded-for',
  'x-forwarded-host',
  'x-forwarded-proto',
  'x-real-ip',
  'via',
];

/** nginx adds no header unless it is told to, but then it speaks HTTP/1.0, which no SDK does. */
function cameThroughProxy({ headers, httpVersion }: RequestHead): boolean {
  return httpVersion === '1.0' || PROXY_HEADERS.some((name) => name in headers);
}

/**
 * Listening on loopback does not keep everybody out. A web page can send requests to any address that its browser
 * reaches, and a reverse proxy passes on requests from other machines. This refuses both, unless the file allows them.
 */
export class RequestGuard {
  readonly #names: readonly string[];
  readonly #origins: readonly string[];
  readonly #isRemote: boolean;
  readonly #refusesProxies: boolean;
  #lastGoodHost: string | undefined;

  constructor(config: Config, host: string) {
    const { allowedHosts = [] } = config;
    this.#isRemote = !isLoopback(host);
    // A page has no tenant's key, so a gateway that asks for one can answer to any name.
    const answersToAny = this.#isRemote && config.hasTenants && config.allowedHosts === undefined;
    this.#names = answersToAny ? ['*'] : ['localhost', '*.localhost', host, ...allowedHosts];
    this.#origins = config.allowedOrigins;
    this.#refusesProxies = lendsKeysToAnyone(config) && allowedHosts.length === 0;
  }

  /**
   * Why the request is refused, if it is. Other sites may send two kinds of request: any site may link to a `page`, which
   * holds no data, and the sites in `allowedOrigins` may make a `call` to a model.
   */
  objection(request: RequestHead, kind: 'call' | 'admin' | 'page'): string | undefined {
    const { headers } = request;
    const { host = '', origin, 'sec-fetch-site': site } = headers;
    if (host !== this.#lastGoodHost) {
      if (!this.#answersTo(host))
        return 'The gateway does not answer to this Host. Add the name to allowedHosts';
      this.#lastGoodHost = host;
    }
    if (this.#refusesProxies && cameThroughProxy(request))
      return "The gateway has no tenants, so it takes no requests through a proxy. Add tenants with keys, or the proxy's name to allowedHosts";
    if (kind === 'call' && this.allowedOrigin(headers) !== undefined) return undefined;
    if (kind === 'page' && headers['sec-fetch-mode'] === 'navigate') return undefined;
    const isForeign =
      (origin !== undefined && origin.replace(/^https?:\/\//, '') !== host) ||
      (site !== undefined && site !== 'same-origin' && site !== 'none');
    return isForeign
      ? 'The gateway takes no requests from web pages of another origin, but for calls from allowedOrigins'
      : undefined;
  }

  /** The request's `Origin`, if `allowedOrigins` lists it. */
  allowedOrigin({ origin }: IncomingHttpHeaders): string | undefined {
    return origin && this.#origins.some((pattern) => matchesPattern(pattern, origin)) ? origin : undefined;
  }

  /**
   * Guards against DNS rebinding, in which a site points its own name at our address. No site can own an IP address
   * or a name with no dot.
   */
  #answersTo(host: string): boolean {
    const [, address, name = address] = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?$/i.exec(host) ?? [];
    if (name === undefined) return false;
    if (isIP(name) !== 0 || (this.#isRemote && !name.includes('.'))) return true;
    return this.#names.some((pattern) => matchesPattern(pattern, name));
  }
}
