import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { checkExposure } from '../../src/gateway/registry/exposure.js';
import { RequestGuard } from '../../src/gateway/registry/request-guard.js';
import { tempFolder } from '../support/folder.js';
import {
  ADMIN_KEY,
  answer,
  bearer,
  CHAT,
  chatBody,
  configOf,
  gatewayFor,
  mockFor,
  PROVIDER_KEY,
  TEAM_KEY,
  teamFile,
} from './support.js';

const ADMIN_PATHS = ['/usage', '/metrics', '/dashboard/data'];
const BODY = JSON.stringify(chatBody());
const withoutTenants = (url: string) => teamFile(url, { tenants: undefined, adminKey: undefined });

describe('the address', () => {
  test('is loopback by default', async () => {
    expect((await gatewayFor((await mockFor()).url)).gateway.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+$/);
  });

  test("is refused off loopback while there are providers' keys and no tenants", async () => {
    const { url } = await mockFor();
    await expect(gatewayFor(withoutTenants(url), { host: '0.0.0.0' })).rejects.toThrow('Add tenants');
    const open = configOf(withoutTenants(url));
    for (const host of ['::', '127.0.0.1.example.org', 'gateway'])
      expect(() => checkExposure(open, host)).toThrow('Add tenants');
    for (const host of ['::1', '127.0.0.2', 'localhost']) checkExposure(open, host);
  });

  test('stays guarded through a reload that drops the tenants', async () => {
    const { url } = await mockFor();
    const { gateway, chat } = await gatewayFor(teamFile(url), { host: '0.0.0.0' });
    expect(() => gateway.reload(configOf(withoutTenants(url)))).toThrow('Add tenants');
    expect((await chat({}, bearer('stranger'))).status).toBe(401);
  });
});

describe('a web page', () => {
  test.each([
    { origin: 'https://site.example' },
    { origin: 'null' },
    { origin: 'http://127.0.0.1:1' },
    { host: 'site.example' },
    { host: 'localhost.site.example:8787', origin: 'http://localhost.site.example:8787' },
    { 'sec-fetch-site': 'cross-site' },
    { 'sec-fetch-site': 'same-site', 'sec-fetch-mode': 'navigate' },
  ])('with %j can neither spend nor read', async (headers) => {
    const upstream = await mockFor();
    const { send } = await gatewayFor(withoutTenants(upstream.url));
    expect((await send(CHAT, { headers, body: BODY })).status).toBe(403);
    expect((await send(CHAT, { headers, method: 'OPTIONS' })).status).toBe(403);
    for (const path of [...ADMIN_PATHS, '/v1/models'])
      expect((await send(path, { headers })).status).toBe(403);
    expect(upstream.seen).toEqual([]);
  });

  test("of the gateway's own may call, and an upstream's CORS headers are dropped", async () => {
    const upstream = await mockFor((response) =>
      answer(response.setHeader('access-control-allow-origin', '*')),
    );
    const { chat } = await gatewayFor({ ...withoutTenants(upstream.url), allowedHosts: ['ai.example'] });
    for (const host of ['localhost:1', '[::1]:1', 'ai.example']) {
      const { status, headers } = await chat(
        {},
        { host, origin: `http://${host}`, 'sec-fetch-site': 'same-origin' },
      );
      expect([status, headers['access-control-allow-origin']]).toEqual([200, undefined]);
    }
  });

  test('cannot use a name of its own off loopback, unless keys are needed anyway', () => {
    const objection = (file: object, host: string) =>
      new RequestGuard(configOf(file), '0.0.0.0').objection(
        { headers: { host }, httpVersion: '1.1' },
        'call',
      );
    const keyless = { upstreams: { local: { url: 'http://127.0.0.1:1' } } };
    expect(objection(keyless, 'site.example')).toContain('allowedHosts');
    expect(objection(keyless, 'tokenweir:8787')).toBeUndefined();
    expect(objection(teamFile('http://127.0.0.1:1'), 'ai.example')).toBeUndefined();
  });
});

describe('usage, metrics and the dashboard', () => {
  test.each([
    ['the adminKey', {}, ADMIN_KEY, 200],
    ['an unknown key', {}, 'a-guess', 401],
    ['an empty key', {}, '', 401],
    ['no adminKey, and tenants', { adminKey: undefined }, 'a-guess', 403],
    [
      'no adminKey, and a proxy in front',
      { adminKey: undefined, tenants: undefined, allowedHosts: ['ai.example'] },
      '',
      403,
    ],
    ['no adminKey, and only this machine', { adminKey: undefined, tenants: undefined }, '', 200],
  ])('with %s', async (_, fields, key, status) => {
    const { send } = await gatewayFor(teamFile((await mockFor()).url, fields));
    for (const path of ADMIN_PATHS) expect((await send(path, { headers: bearer(key) })).status).toBe(status);
    expect((await send('/healthz')).status).toBe(200);
  });

  test('are closed off loopback with no adminKey', async () => {
    const { send } = await gatewayFor((await mockFor()).url, { host: '0.0.0.0' });
    for (const path of ADMIN_PATHS) expect((await send(path)).status).toBe(403);
  });
});

describe('keys', () => {
  test("that are not a tenant's are refused", async () => {
    const upstream = await mockFor();
    const { chat } = await gatewayFor(teamFile(upstream.url));
    for (const key of ['', TEAM_KEY.slice(0, -1), `${TEAM_KEY}x`, ADMIN_KEY, PROVIDER_KEY, '__proto__']) {
      expect(await chat({}, bearer(key))).toMatchObject({
        status: 401,
        json: { error: { code: 'INVALID_API_KEY' } },
      });
    }
    expect(upstream.seen).toEqual([]);
  });

  test.each([PROVIDER_KEY, undefined])(
    "of tenants never go upstream, where the provider's is %s",
    async (key) => {
      const upstream = await mockFor();
      const { chat } = await gatewayFor(teamFile(upstream.url, { upstream: { key } }));
      const everywhere = Object.fromEntries(
        ['x-api-key', 'api-key', 'x-goog-api-key', 'cookie', 'x-auth'].map((name) => [name, TEAM_KEY]),
      );
      await chat(
        {},
        { ...everywhere, 'openai-project': 'another' },
        `${CHAT}?k%65y=stale&a=1&api-key=${TEAM_KEY}`,
      );
      const [{ url, headers }] = upstream.seen;
      expect([url, headers.authorization, headers['openai-project']]).toEqual([
        `${CHAT}?a=1`,
        key && `Bearer ${key}`,
        undefined,
      ]);
      expect(JSON.stringify(headers)).not.toContain(TEAM_KEY);
    },
  );

  test('go nowhere else, whatever the path, Host or redirect', async () => {
    const elsewhere = await mockFor();
    const upstream = await mockFor((response) =>
      response.writeHead(307, { location: elsewhere.url + CHAT }).end(),
    );
    const { url, chat } = await gatewayFor(
      teamFile(`${upstream.url}/base`, { upstream: { allowUnmetered: ['/*'] } }),
    );
    const { host } = new URL(elsewhere.url);
    for (const path of [
      elsewhere.url + CHAT,
      `//${host}${CHAT}`,
      `/@${host}${CHAT}`,
      `/via/main//${host}`,
      `/\\${host}`,
      '/../x',
      '/%2e%2E/x',
      '/a/..%2f..%2fx',
      '/..;/x',
    ]) {
      await chat({}, { host }, path);
    }
    const followed = await fetch(url + CHAT, {
      method: 'POST',
      headers: { 'x-api-key': TEAM_KEY },
      body: BODY,
    });
    expect(followed.status).toBe(307);
    expect(elsewhere.seen).toEqual([]);
    expect(
      upstream.seen.filter((seen) => !seen.url.startsWith('/base/') || /\.\.|%2e/i.test(seen.url)),
    ).toEqual([]);
  });

  test('and prompts reach no log, metric, error or store', async () => {
    const folder = tempFolder();
    const upstream = await mockFor((response, { headers }) => {
      if (headers['x-request-id'] === undefined) return answer(response);
      response
        .writeHead(401, { 'x-echo': headers.authorization })
        .write(`{"error":"Bad key ${PROVIDER_KEY.slice(0, 9)}`);
      setTimeout(() => response.end(`${PROVIDER_KEY.slice(9)}"}`), 20);
    });
    const file = teamFile(upstream.url, {
      team: { limits: [{ usd: 1 }], perUser: [{ requests: 99, per: '1h' }] },
    });
    const { gateway, chat, send, admin, lines } = await gatewayFor(file, {
      store: `sqlite:${join(folder, 'usage.db')}`,
    });
    const replies = [
      await chat({}, { 'x-request-id': '1' }),
      await chat({}, {}, `${CHAT}?key=${TEAM_KEY}`),
      await chat({}, bearer('secret-wrong-key')),
      await chat({ max_tokens: 1e9 }),
      await send(CHAT, { headers: bearer(TEAM_KEY), body: BODY.slice(0, -1) }),
      ...(await Promise.all(ADMIN_PATHS.map(admin))),
    ];
    expect(replies.map(({ status }) => status)).toEqual([401, 200, 401, 402, 400, 200, 200, 200]);
    expect(replies[0].json).toEqual({ error: `Bad key ${'*'.repeat(PROVIDER_KEY.length)}` });
    await gateway.close();
    const stored = readdirSync(folder).map((name) => readFileSync(join(folder, name), 'latin1'));
    expect(stored.join()).toContain('team');
    const everything = [
      ...lines,
      ...stored,
      ...replies.map(({ text, headers }) => text + JSON.stringify(headers)),
    ];
    expect(everything.join()).not.toMatch(/secret-|private prompt/);
  });

  test("in the upstream's own headers are blanked out of its errors", async () => {
    const upstream = await mockFor((response, { headers }) => {
      response
        .writeHead(401, { 'content-type': 'application/json' })
        .end(
          JSON.stringify({ error: `${headers['x-proxy-auth'].slice(7)} for ${headers['anthropic-beta']}` }),
        );
    });
    const headers = {
      'x-proxy-auth': 'Bearer secret-proxy',
      'anthropic-beta': 'files-api',
      accept: 'application/json',
    };
    const reply = await (await gatewayFor(teamFile(upstream.url, { upstream: { headers } }))).chat();
    expect([reply.headers['content-type'], reply.json.error]).toEqual([
      'application/json',
      '************ for files-api',
    ]);
  });
});

describe('with a shared key', () => {
  test('only endpoints that are metered, free or named can be reached', async () => {
    const allowUnmetered = ['GET /v1/files/*', '/v1/moderations'];
    const { send } = await gatewayFor(
      teamFile((await mockFor()).url, { upstream: { allowUnmetered }, limits: [{ usd: 1 }] }),
    );
    const expected = {
      'POST /v1/messages/count_tokens': 200,
      'GET /v1/models/gpt-4.1': 200,
      'GET /v1/files/f1': 200,
      'POST /v1/moderations': 200,
      'DELETE /v1/files/f1': 403,
      'DELETE /v1/models/gpt-4.1': 403,
      'POST /v1/batches': 403,
      'POST /v1/images/generations': 200,
      'POST /v1/videos': 403,
      'GET /v1/responses/resp_1': 403,
      'GET /v1/chat/completions': 403,
      'GET /v1/organization/projects': 403,
    };
    for (const [endpoint, status] of Object.entries(expected)) {
      const [method, path] = endpoint.split(' ');
      const reply = await send(path, {
        method,
        headers: bearer(TEAM_KEY),
        body: method === 'POST' ? BODY : undefined,
      });
      expect([endpoint, reply.status]).toEqual([endpoint, status]);
    }
  });

  test('a model with no price is refused under a budget, unless it is named', async () => {
    const { chat } = await gatewayFor(
      teamFile((await mockFor()).url, { upstream: { allowUnpriced: ['ours-*'] }, limits: [{ usd: 1 }] }),
    );
    expect((await chat({ model: 'ours-1' })).status).toBe(200);
    expect((await chat({ model: 'theirs-1' })).status).toBe(402);
  });

  test('no spelling of a path or body gets past a budget, however wide allowUnmetered is', async () => {
    const upstream = await mockFor();
    const fields = { upstream: { allowUnmetered: ['/*'], prices: { free: 0 } }, limits: [{ usd: 0.000001 }] };
    const { send } = await gatewayFor(teamFile(upstream.url, fields));
    const paths = [
      CHAT,
      `${CHAT}/`,
      `${CHAT};x`,
      `${CHAT}#x`,
      `${CHAT}%20`,
      `${CHAT}%00`,
      `${CHAT}?_method=POST`,
      `/via/main${CHAT}`,
      '//v1//chat//completions',
      '/V1/Chat/Completions',
      '/v1/chat/%63ompletions',
      '/v1/chat%2Fcompletions',
      '/v1/./chat/completions',
      '/v1/models/../chat/completions',
      '/chat/completions',
      '/openai/deployments/free/chat/completions',
      `${CHAT}/openai/deployments/free`,
    ];
    const free = JSON.stringify(chatBody({ model: 'free' }));
    const attempts = [
      ...paths.map((path) => ({ path, body: BODY, headers: {} })),
      { path: `${CHAT}?model=gpt-4.1`, body: free, headers: {} },
      { path: CHAT, body: BODY, headers: { 'x-http-method-override': 'POST' } },
      { path: CHAT, body: gzipSync(BODY), headers: { 'content-encoding': 'gzip' } },
      ...[
        `\uFEFF${BODY}`,
        Buffer.from(BODY, 'utf16le'),
        `[${BODY}]`,
        BODY.replace(/}$/, ',"model":"free"}'),
        free.replace(/}$/, ',"Model":"gpt-4.1"}'),
      ].map((body) => ({ path: CHAT, body, headers: {} })),
    ];
    for (const { path, body, headers } of attempts)
      await send(path, { body, headers: { ...bearer(TEAM_KEY), ...headers } });
    expect(upstream.seen.map(({ url, body }) => `${url} ${body}`)).toEqual([]);

    await send(CHAT, {
      body: free,
      headers: { ...bearer(TEAM_KEY), 'content-type': 'multipart/form-data; boundary=x' },
    });
    expect(upstream.seen).toMatchObject([{ headers: { 'content-type': 'application/json' } }]);
  });
});

describe('a body that is too large', () => {
  test.each([
    ['declared', {}, { 'content-length': String(32 * 1024 * 1024 + 1) }],
    ['undeclared', { maxBodySize: '1KB' }, {}],
  ])('is refused before it has all been sent, when its size is %s', async (_, fields, headers) => {
    const upstream = await mockFor();
    const { url, chat } = await gatewayFor(teamFile(upstream.url, fields));
    const outgoing = request(url + CHAT, { method: 'POST', headers: { ...bearer(TEAM_KEY), ...headers } });
    outgoing.on('error', () => {}).write('x'.repeat(2000));
    expect((await once(outgoing, 'response'))[0].statusCode).toBe(413);
    outgoing.destroy();
    expect(upstream.seen).toEqual([]);
    expect((await chat()).status).toBe(200);
  });

  test.each(['keep-alive', 'close'])(
    'gives its refusal to a client that sends it all first, with connection: %s',
    async (connection) => {
      const { url } = await gatewayFor(teamFile((await mockFor()).url));
      const outgoing = request(url + CHAT, { method: 'POST', headers: { ...bearer(TEAM_KEY), connection } });
      const [[response]] = await Promise.all([
        once(outgoing, 'response'),
        once(outgoing.end(Buffer.alloc(33 << 20)), 'finish'),
      ]);
      expect(response.statusCode).toBe(413);
    },
  );
});
