import ipaddr from 'ipaddr.js';
import { invalid } from '../errors.js';

/** What a `key` function may return. With nothing or `''`, the client's address is used. */
export type Key = string | number | bigint | readonly string[] | null | undefined;

const LONGEST_KEY = 4096;
const OCTET = '(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)';
/** Also as a dual-stack socket reports it, and with the port that some proxies add. */
const IPV4 = new RegExp(`^(?:::ffff:)?(${OCTET}(?:\\.${OCTET}){3})(?::\\d+)?$`);
const BRACKETED = /^\[(.*)\](?::\d+)?$/;

function isId(value: unknown): boolean {
  return typeof value === 'string' || typeof value === 'bigint' || Number.isFinite(value);
}

/**
 * The limiter's key for a user: the id itself, so that `limiter.peek(id)` finds it.
 * An id that imitates an address's key is moved out of its way.
 */
export function userKey(key: Key): string | undefined {
  if (key === undefined || key === null) return undefined;
  if (!(Array.isArray(key) ? key.every(isId) : isId(key)))
    throw invalid('A key', 'a string, a number or nothing', key);
  const id = String(key);
  if (id.length > LONGEST_KEY) throw invalid("A key's length", `at most ${LONGEST_KEY}`, id.length);
  return id.startsWith('ip:') ? `ip:not:${id}` : id || undefined;
}

/** The limiter's key for an address. One subscriber holds a whole IPv6 /56, so that is one client. */
export function addressKey(address = ''): string {
  const ipv4 = IPV4.exec(address)?.[1];
  if (ipv4) return `ip:${ipv4}`;
  const [host = ''] = address.replace(BRACKETED, '$1').split('%');
  if (!ipaddr.IPv6.isValid(host)) return 'ip:unknown';
  const ipv6 = ipaddr.IPv6.parse(host);
  if (ipv6.isIPv4MappedAddress()) return `ip:${ipv6.toIPv4Address()}`;
  const [first = 0, second = 0, third = 0, fourth = 0] = ipv6.parts;
  return `ip:${new ipaddr.IPv6([first, second, third, fourth & 0xff00, 0, 0, 0, 0])}/56`;
}
