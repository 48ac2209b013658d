// Where a client is, for Hono and plain `Request` handlers, which have no proxy setting of their own.
import { wholeNumber } from '../checks.js';
import { invalid, TokenweirError } from '../errors.js';

export interface AddressOptions<Args extends unknown[]> {
  /** How many proxies of yours stand in front, each adding to `X-Forwarded-For`. By default that header is ignored. */
  trustProxy?: number | undefined;
  /** Gives the client's address, on a host that has its own way to tell it. */
  address?: ((...args: Args) => string | null | undefined) | undefined;
}

/** What the servers of Node, Deno and Bun pass beside a request. */
interface Connection {
  incoming?: { socket?: { remoteAddress?: string } };
  remoteAddr?: { hostname?: string };
  requestIP?(request: Request): { address: string } | null;
}

const LOOPBACK_HOST = /^(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?$/;

function peerAddress(request: Request, connection: Connection | undefined): string | null | undefined {
  return (
    connection?.incoming?.socket?.remoteAddress ??
    connection?.remoteAddr?.hostname ??
    connection?.requestIP?.(request)?.address ??
    // Only Cloudflare's runtime adds `cf`, and there the header is its own.
    ('cf' in request ? request.headers.get('cf-connecting-ip') : undefined)
  );
}

/** Each proxy appends its own peer, so whatever stands further left was written by the client. */
function forwardedAddress(request: Request, proxies: number): string | undefined {
  const hops = request.headers.get('x-forwarded-for')?.split(',');
  return hops?.[Math.max(0, hops.length - proxies)]?.trim();
}

/**
 * A request that was made in this process, as in a test, or sent straight to `localhost`, is this machine's.
 * Any other could be anyone's, and to count them all as one would refuse strangers for each other's use.
 */
function localAddress({ headers }: Request): string {
  const host = headers.get('host');
  if (host === null || (LOOPBACK_HOST.test(host) && !headers.has('x-forwarded-for'))) return '127.0.0.1';
  throw new TokenweirError(
    'INVALID_ARGUMENT',
    "This host gives no client address. Set rateLimit's trustProxy (1 on Vercel or behind one proxy), address or key.",
  );
}

export function addressFinder<Args extends unknown[]>(
  { trustProxy = 0, address }: AddressOptions<Args>,
  locate: (...args: Args) => [request: Request, connection: unknown],
): (...args: Args) => string {
  wholeNumber('trustProxy, the number of your proxies,', trustProxy, 0);
  if (address !== undefined && typeof address !== 'function') throw invalid('address', 'a function', address);
  return (...args) => {
    const [request, connection] = locate(...args);
    return (
      address?.(...args) ||
      (trustProxy > 0 && forwardedAddress(request, trustProxy)) ||
      peerAddress(request, connection as Connection | undefined) ||
      localAddress(request)
    );
  };
}
