// Where a client is, for Hono and plain `Request` handlers, which have no proxy setting of their own.
import { wholeNumber } from '../checks.js';
import { invalid } from '../errors.js';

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

function peerAddress(request: Request, connection: Connection | undefined): string | undefined {
  return (
    connection?.incoming?.socket?.remoteAddress ??
    connection?.remoteAddr?.hostname ??
    connection?.requestIP?.(request)?.address
  );
}

/** Each proxy appends its own peer, so whatever stands further left was written by the client. */
function forwardedAddress(request: Request, proxies: number): string | undefined {
  const hops = request.headers.get('x-forwarded-for')?.split(',');
  return hops?.[Math.max(0, hops.length - proxies)]?.trim();
}

export function addressFinder<Args extends unknown[]>(
  { trustProxy = 0, address }: AddressOptions<Args>,
  locate: (...args: Args) => [request: Request, connection: unknown],
): (...args: Args) => string | undefined {
  wholeNumber('trustProxy, the number of your proxies,', trustProxy, 0);
  if (address !== undefined && typeof address !== 'function') throw invalid('address', 'a function', address);
  let hasWarned = false;
  return (...args) => {
    const [request, connection] = locate(...args);
    const found =
      address?.(...args) ||
      (trustProxy > 0 && forwardedAddress(request, trustProxy)) ||
      peerAddress(request, connection as Connection | undefined);
    if (!found && !hasWarned) {
      hasWarned = true;
      console.warn(
        "tokenweir: this host gives no client address, so such requests share one allowance. Set rateLimit's key, trustProxy or address.",
      );
    }
    return found;
  };
}
