import fc from 'fast-check';
import { expect, test } from 'vitest';
import { addressKey, userKey } from '../../src/middleware/keys.js';

test.each([
  ['192.0.2.1', 'ip:192.0.2.1'],
  ['192.0.2.1:5678', 'ip:192.0.2.1'],
  ['::ffff:192.0.2.1', 'ip:192.0.2.1'],
  ['::FFFF:c000:201', 'ip:192.0.2.1'],
  ['64:ff9b::192.0.2.1', 'ip:192.0.2.1'],
  ['[64:FF9B::c000:202]:443', 'ip:192.0.2.2'],
  ['::ffff:0:c000:201', 'ip:192.0.2.1'],
  ['::c000:201', 'ip:192.0.2.1'],
  ['2002:c000:201:ab00::7', 'ip:192.0.2.1'],
  ['2001:0:4136:e378:8000:63bf:3fff:fdd2', 'ip:192.0.2.45'],
  ['64:ff9b:1::c000:201', 'ip:64:ff9b:1::c000:201'],
  // A client chooses the end of its own address, so an IPv4 address there proves nothing.
  ['2001:db8:0:100:0:5efe:c000:201', 'ip:2001:db8:0:100::/56'],
  ['2001:DB8:0:01ff:1:2:3:4', 'ip:2001:db8:0:100::/56'],
  ['[2001:db8:0:100::1]:443', 'ip:2001:db8:0:100::/56'],
  ['fe80::1%eth0.5', 'ip:fe80::/56'],
  ['::1', 'ip:::/56'],
  ['192.0.2.256', 'ip:unknown'],
  ['alice', 'ip:unknown'],
  [undefined, 'ip:unknown'],
])('the address %s is counted as %s', (address, key) => {
  expect(addressKey(address)).toBe(key);
});

test.each([
  ['alice', 'alice'],
  [0, '0'],
  [12n, '12'],
  ['', undefined],
  [null, undefined],
])('the id %s is counted as %s', (id, key) => {
  expect(userKey(id)).toBe(key);
});

test.each([[{}], [true], [Number.NaN], [[{}]]])('refuses what is no id (%#)', (id) => {
  expect(() => userKey(id as never)).toThrow(/A key/);
});

test('no id shares a key with an address or with another id', () => {
  const address = fc.oneof(fc.ipV4(), fc.ipV6(), fc.string());
  const check = (text: string) => {
    const key = addressKey(text);
    const ids = new Set([text, key, userKey(key), `not:${key}`, key.slice(3)].filter(Boolean));
    expect(new Set([key, ...[...ids].map(userKey)]).size).toBe(ids.size + 1);
  };
  fc.assert(fc.property(address, check), { seed: 1, numRuns: 500 });
});

test('long ids get short keys, and stay apart', () => {
  const long = 'x'.repeat(100_000);
  const ids = [long, `${long}a`, `${long}b`, `${long}\ud800`, `${long}\ud801`, userKey(long)];
  const keys = ids.map(userKey);
  expect(new Set(keys).size).toBe(ids.length);
  expect(keys.map((key) => Number(key?.length) < 100)).not.toContain(false);
  expect(userKey(long)).toBe(keys[0]);
});
