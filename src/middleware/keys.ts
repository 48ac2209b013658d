import { sha256 } from '@noble/hashes/sha2.js';
import { bytesToHex, utf8ToBytes } from '@noble/hashes/utils.js';
import ipaddr from 'ipaddr.js';
import { invalid } from '../errors.js';
import { memoized } from '../memo.js';

/** What a `key` function may return. With nothing or `''`, the client's address is used. */
export type Key = string | number | bigint | readonly string[] | null | undefined;

const LONGEST_KEY = 4096;
const OCTET = '(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)';
/** Also as a dual-stack socket reports it, and with the port that some proxies add. */
const IPV4 = new RegExp(`^(?:::ffff:)?(${OCTET}(?:\\.${OCTET}){3})(?::\\d+)?$`);
const BRACKETED = /^\[(.*)\](?::\d+)?$/;

/** The IPv6 ranges whose addresses stand for an IPv4 client, and the byte at which its address starts. */
const IPV4_CARRIERS = [
  { range: ipaddr.IPv6.parseCIDR('::ffff:0:0/96'), start: 12 }, // IPv4-mapped, RFC 4291
  { range: ipaddr.IPv6.parseCIDR('::/96'), start: 12 }, // IPv4-compatible, RFC 4291
  { range: ipaddr.IPv6.parseCIDR('::ffff:0:0:0/96'), start: 12 }, // IPv4-translated, RFC 2765
  { range: ipaddr.IPv6.parseCIDR('64:ff9b::/96'), start: 12 }, // NAT64, RFC 6052
  { range: ipaddr.IPv6.parseCIDR('2002::/16'), start: 2 }, // 6to4, RFC 3056
  { range: ipaddr.IPv6.parseCIDR('2001::/32'), start: 12, isInverted: true }, // Teredo, RFC 4380
];
/** Each network chooses where in these the IPv4 address goes (RFC 8215), so each whole address is one client. */
const LOCAL_NAT64 = ipaddr.IPv6.parseCIDR('64:ff9b:1::/48');

function isId(value: unknown): boolean {
  return typeof value === 'string' || typeof value === 'bigint' || Number.isFinite(value);
}

/**
 * The limiter's key for a user: the id itself, so that `limiter.peek(id)` finds it.
 * The prefix `ip:` is ours: an id that imitates it is moved out of its way, and a very long id is hashed under it.
 */
export function userKey(key: Key): string | undefined {
  if (key === undefined || key === null) return undefined;
  if (!(Array.isArray(key) ? key.every(isId) : isId(key)))
    throw invalid('A key', 'a string, a number or nothing', key);
  const id = String(key);
  // JSON keeps apart the halves of surrogate pairs, which UTF-8 would make alike.
  if (id.length > LONGEST_KEY) return `ip:sha256:${bytesToHex(sha256(utf8ToBytes(JSON.stringify(id))))}`;
  return id.startsWith('ip:') ? `ip:not:${id}` : id || undefined;
}

/** The limiter's key for an address. */
export function addressKey(address = ''): string {
  const ipv4 = IPV4.exec(address)?.[1];
  return ipv4 ? `ip:${ipv4}` : ipv6Key(address);
}

/**
 * One subscriber holds a whole IPv6 /56, so that is one client. Keys are remembered because parsing an address costs
 * more than all the rest of a decision.
 */
const ipv6Key = memoized((address) => {
  const [host = ''] = address.replace(BRACKETED, '$1').split('%');
  if (!ipaddr.IPv6.isValid(host)) return 'ip:unknown';
  const ipv6 = ipaddr.IPv6.parse(host);
  const client = embeddedIpv4(ipv6);
  if (client) return `ip:${client.join('.')}`;
  if (ipv6.match(LOCAL_NAT64)) return `ip:${ipv6}`;
  const [first = 0, second = 0, third = 0, fourth = 0] = ipv6.parts;
  return `ip:${new ipaddr.IPv6([first, second, third, fourth & 0xff00, 0, 0, 0, 0])}/56`;
});

function embeddedIpv4(address: ipaddr.IPv6): number[] | undefined {
  const carrier = IPV4_CARRIERS.find(({ range }) => address.match(range));
  if (!carrier) return undefined;
  const bytes = address.toByteArray().slice(carrier.start, carrier.start + 4);
  const octets = carrier.isInverted ? bytes.map((byte) => byte ^ 0xff) : bytes;
  // No client's address starts with 0, and `::1` is IPv6's own.
  return octets[0] === 0 ? undefined : octets;
}
