// biome-ignore-all lint/suspicious/noTemplateCurlyInString: ${NAME} is the file's own syntax
import { connect } from 'node:net';
import { text as textOf } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { parseConfig } from '../../src/gateway/config/load.js';
import { checkReload } from '../../src/gateway/config/reload.js';
import { checkExposure, guessableKeysWarning } from '../../src/gateway/registry/exposure.js';
import { RequestGuard } from '../../src/gateway/registry/request-guard.js';
import { bearer, configOf, gatewayFor, mockFor, teamFile } from './support.js';

const URL = 'http://127.0.0.1:1';
const parse = (text: string) => parseConfig(text, { env: { EMPTY: ' ' } });
const withoutTenants = (url: string, fields = {}) => teamFile(url, { tenants: undefined, ...fields });

describe('a section that is present and empty', () => {
  const top = (line: string) => `upstreams: { a: { url: ${URL} } }\n${line}`;
  const inUpstream = (line: string) => `upstreams:\n  a:\n    url: ${URL}\n    ${line}`;
  const inTenant = (line: string) => top(`tenants:\n  t:\n    key: k\n    ${line}`);
  const inPerModel = (line: string) => inUpstream(`perModel:\n      ${line}`);

  test.each([
    ['limits', top],
    ['adminKey', top],
    ...['limits', 'perModel', 'models', 'deployments', 'key', 'ca'].map(
      (name) => [name, inUpstream] as const,
    ),
    ...['limits', 'perUser', 'models', 'upstreams', 'formerly'].map((name) => [name, inTenant] as const),
    ['gpt', inPerModel],
  ])('is refused for %s', (name, fileWith) => {
    for (const nothing of ['', '~', '[]', '{}', '""', '[[]]', '# - gone', '${EMPTY}', '${EMPTY:-}'])
      expect(() => parse(fileWith(`${name}: ${nothing}`)), nothing).toThrow(
        new RegExp(`line \\d: \\S*${name}`),
      );
  });

  test.each([[null], [{}]])(
    'lets nobody in as tenants: %j, at the start or after a reload',
    async (tenants) => {
      const upstream = await mockFor();
      const keyless = { upstreams: { main: { url: upstream.url } }, tenants };
      expect((await (await gatewayFor(keyless)).chat()).status).toBe(401);

      const { gateway, chat, send } = await gatewayFor(teamFile(upstream.url));
      gateway.reload(configOf(teamFile(upstream.url, { tenants, adminKey: undefined })));
      expect([(await chat()).status, (await chat({}, bearer(''))).status]).toEqual([401, 401]);
      expect((await send('/usage')).status).toBe(403);
      expect(upstream.seen).toEqual([]);
    },
  );

  test('allows no name as allowedHosts', () => {
    const guard = new RequestGuard(configOf(teamFile(URL, { allowedHosts: null })), '0.0.0.0');
    expect(guard.objection({ headers: { host: 'ai.example' }, httpVersion: '1.1' }, 'call')).toContain(
      'Host',
    );
  });
});

test('a reload of a file that is cut short anywhere lets in no new key', () => {
  const whole = `allowedHosts: ai.example\nupstreams:\n  a: { url: ${URL}, key: p }\ntenants:\n  t:\n    key: whole-key\n`;
  const accepted = new Set<string>();
  for (let length = 0; length < whole.length; length++) {
    try {
      const config = parse(whole.slice(0, length));
      checkReload(parse(whole), config);
      accepted.add(config.hasTenants ? `keys: ${config.tenants.get('t')?.key ?? 'none'}` : 'anyone');
    } catch (error) {
      expect(error).toMatchObject({ code: 'INVALID_ARGUMENT' });
    }
  }
  expect([...accepted]).toEqual(['keys: none', 'keys: whole-key']);
});

describe("with providers' keys and no tenants", () => {
  test.each(['forwarded', 'x-forwarded-for', 'x-real-ip', 'via'])(
    'a call with %s needs allowedHosts',
    async (name) => {
      const { url } = await mockFor();
      const statusUnder = async (file: object) =>
        (await (await gatewayFor(file)).chat({}, { [name]: '192.0.2.1' })).status;
      expect(await statusUnder(withoutTenants(url))).toBe(403);
      expect(await statusUnder(withoutTenants(url, { allowedHosts: [] }))).toBe(403);
      expect(await statusUnder(withoutTenants(url, { allowedHosts: ['ai.example'] }))).toBe(200);
      expect(await statusUnder(teamFile(url))).toBe(200);
    },
  );

  test('a call as stock nginx sends it is refused', async () => {
    const { url } = await gatewayFor(withoutTenants((await mockFor()).url));
    const socket = connect(Number(url.split(':')[2]), '127.0.0.1');
    socket.write('GET /v1/models HTTP/1.0\r\nHost: 127.0.0.1:8787\r\nConnection: close\r\n\r\n');
    expect(await textOf(socket)).toMatch(/^HTTP\/1.1 403.*through a proxy/s);
  });

  test.each(['*', 'https://*', 'http://*:3000'])('allowedOrigins may not be %s', (pattern) => {
    const fields = { allowedOrigins: [pattern] };
    expect(() => checkExposure(configOf(withoutTenants(URL, fields)), '127.0.0.1')).toThrow('any web page');
    checkExposure(configOf(teamFile(URL, fields)), '127.0.0.1');
  });
});

test('allowedOrigins lets in those pages alone', () => {
  const allowedOrigins = ['https://App.example:443/', 'http://localhost:*', 'https://*.corp.example'];
  const guard = new RequestGuard(configOf(teamFile(URL, { allowedOrigins })), '127.0.0.1');
  const passes = (origin: string) =>
    !guard.objection(
      { headers: { host: 'localhost', origin, 'sec-fetch-site': 'cross-site' }, httpVersion: '1.1' },
      'call',
    );
  const listed = ['https://app.example', 'http://localhost:5173', 'https://a.corp.example'];
  const others = ['http://app.example', 'https://app.example.net', 'https://acorp.example', 'null'];
  expect([...listed, ...others].filter(passes)).toEqual(listed);
  expect(() => configOf(teamFile(URL, { allowedOrigins: ['app.example'] }))).toThrow('must be an origin');
});

test.each(['sk-1234', 'abababababababababab', 'sk-change-me-before-going-live', 'YOUR_TEAM_KEY_GOES_HERE'])(
  'the key %s is called guessable where other machines can call',
  (key) => {
    const file = teamFile(URL, {
      adminKey: `${key}a`,
      tenants: { weak: { key }, strong: { key: '9f2c41d07be6a3589c10' } },
    });
    expect(guessableKeysWarning(configOf(file), '0.0.0.0')).toContain('guess adminKey, tenants.weak.key. ');
    expect(guessableKeysWarning(configOf(file), '127.0.0.1')).toBeUndefined();
  },
);
