import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import OpenAI, { AzureOpenAI } from 'openai';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { upstreamType } from '../../src/ai/gateway.js';
import { parseConfig } from '../../src/gateway/config/load.js';
import { summarize } from '../../src/gateway/config/summary.js';
import { configTemplate } from '../../src/gateway/config/template.js';
import { runCli } from '../support/cli.js';
import { tempFolder } from '../support/folder.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import {
  ADMIN_KEY,
  answer,
  bearer,
  CHAT,
  chatBody,
  configOf,
  gatewayFor,
  mockFor,
  OTHER_KEY,
  sandboxFor,
  TEAM_KEY,
  teamFile,
} from './support.js';

const parse = (text: string, env = {}) => parseConfig(text, { path: 'f.yaml', env });
const upstreamOf = ({ headers }: { headers: Record<string, unknown> }) => headers['x-tokenweir-upstream'];
const times = <Value>(length: number, make: () => Promise<Value>) =>
  Promise.all(Array.from({ length }, make));
const ALWAYS_503 = { faultRates: { 503: 1 } };

/** Two members of one pool for gpt-4.1, and two tenants. */
const poolFile = (east: object, west: object, { team = {}, ...top }: Record<string, unknown> = {}) => ({
  adminKey: ADMIN_KEY,
  upstreams: {
    east: { type: 'openai', key: 'east-key', ...east },
    west: { type: 'openai', key: 'west-key', ...west },
  },
  pools: { 'gpt-4.1': ['east', 'west'] },
  tenants: { team: { key: TEAM_KEY, ...(team as object) }, other: { key: OTHER_KEY } },
  ...top,
});

async function poolFor(top?: Record<string, unknown>, eastFields: object = {}) {
  const limits = { tokensPerMinute: 1_000_000 };
  const [east, west] = await Promise.all([sandboxFor({ limits }), sandboxFor({ limits })]);
  const warnings: string[] = [];
  const file = poolFile({ url: east.url, ...eastFields }, { url: west.url }, top);
  return { east, west, warnings, ...(await gatewayFor(file, { warn: (text) => warnings.push(text) })) };
}

describe('the file', () => {
  const UPSTREAMS = `upstreams:
  east: { url: https://east.openai.azure.com, key: "\${EAST_KEY}", deployments: { chat-east: gpt-4.1 } }
  west: { url: https://west.openai.azure.com, key: { command: ./entra-token.sh, refresh: 30m }, deployments: { chat-west: gpt-4.1 } }
  openai: { url: https://api.openai.com, key: { file: /run/secrets/openai } }
`;
  const FLOW = `${UPSTREAMS}pools:                                   # by the model that callers ask for, or a pattern; the first match wins
  gpt-4.1: [east, west, openai]          # their capacity is added up
  chat:                                  # a name of your own
    members: [{ upstream: east, model: gpt-4.1 }, { upstream: west, model: gpt-4.1 }]
    fallback: [{ upstream: openai, model: gpt-4.1-mini }]   # by default, only while no member is healthy
    fallbackAfter: 10s                   # also when no member could take the call within this time
`;
  const BLOCK = `${UPSTREAMS}pools:
  gpt-4.1:
    - east
    - west
    - upstream: openai
  chat:
    members:
      - upstream: east
        model: gpt-4.1
      - upstream: west
        model: gpt-4.1
    fallback:
      upstream: openai
      model: gpt-4.1-mini
    fallbackAfter: 10 seconds
`;
  const summaryOf = (text: string) => summarize(parse(text, { EAST_KEY: 'secret' }));

  test.each([
    ['flow', FLOW],
    ['block', BLOCK],
  ])('in %s style is shown by check, without its keys', (_, text) => {
    expect(summaryOf(text)).toContain(`Calls wait up to 2m.
Upstream east: https://east.openai.azure.com, azure, with a key
  deployment chat-east runs gpt-4.1
Upstream west: https://west.openai.azure.com, azure, with a key from a command, kept for 30m
  deployment chat-west runs gpt-4.1
Upstream openai: https://api.openai.com, openai, with a key from a file
Pool gpt-4.1: east, west, openai
Pool chat: gpt-4.1 on east, gpt-4.1 on west
  falls back to gpt-4.1-mini on openai while no member is healthy, or none has room within 10s
There are no tenants, so whoever can connect can call.`);
  });

  test('serves a pool of your own name from its members, and then from its fallback', async () => {
    const folder = tempFolder();
    writeFileSync(join(folder, 'entra-token.sh'), '#!/bin/sh\necho west-key\n', { mode: 0o700 });
    writeFileSync(join(folder, 'openai'), 'openai-key');
    const text = `store: memory\n${FLOW.replace('/run/secrets/', './')}`;
    const config = parseConfig(text, { path: join(folder, 'f.yaml'), env: { EAST_KEY: 'east-key' } });
    const sandboxes = [];
    for (const [name, upstream] of config.upstreams) {
      const sandbox = await sandboxFor({ keys: [`${name}-key`] });
      Object.assign(upstream, { type: upstreamType(upstream), url: new URL(sandbox.url) });
      sandboxes.push(sandbox);
    }
    const { chat } = await gatewayFor(sandboxes[0].url, { config });
    const served = async () =>
      new Set((await times(4, () => chat({ model: 'chat' }))).map(({ json }) => json.model));
    expect(await served()).toEqual(new Set(['chat-east', 'chat-west']));
    for (const azure of sandboxes.slice(0, 2)) azure.outage('1h');
    expect(await served()).toEqual(new Set(['gpt-4.1-mini']));
  });

  test.each([
    [
      'gpt-4.1: [east, wset]',
      /line 7: pools.gpt-4.1\[1\] names an unknown upstream; the upstreams are east, west/,
    ],
    ['gpt-4.1:\n    - east\n    - wset', /line 9: pools.gpt-4.1\[1\] names an unknown upstream/],
    [
      'chat:\n    members: [openai]\n    fallback: [nowhere]',
      /line 9: pools.chat.fallback\[0\] names an unknown/,
    ],
    ['gpt-4.1: []', /line 7: pools.gpt-4.1 is empty/],
    ['gpt-4.1:', /line 7: pools.gpt-4.1 is empty/],
    ['gpt-4.1: { fallback: [east] }', /line 7: pools.gpt-4.1 is empty/],
    [
      'gpt-4.1:\n    - east\n    - claude',
      /line 9: pools.gpt-4.1\[1\] mixes APIs: claude speaks anthropic's/,
    ],
    ['gpt-4.1: east, west', /line 7: pools.gpt-4.1.* write several in brackets/],
    ['gpt-4.1: [east, east]', /line 7: pools.gpt-4.1\[1\] is in the pool twice/],
    ['chat: [east]', /line 7: pools.chat\[0\] names east, which does not serve this model/],
    [
      'gpt-4.1: [east]\ntenants:\n  a: { key: k, upstreams: [wset] }',
      /line 9: tenants.a.upstreams\[0\] names an unknown/,
    ],
  ])('refuses %j with its line', (pool, message) => {
    const claude = '  claude: { url: https://api.anthropic.com }\n';
    expect(() => summaryOf(`${UPSTREAMS}${claude}pools:\n  ${pool}\n`)).toThrow(message);
  });

  test('check shows accounts, and where a tenant may go', () => {
    const url = 'https://api.openai.com';
    const summary = summarize(
      configOf(poolFile({ url, account: 'acme' }, { url }, { team: { upstreams: ['west'] } })),
    );
    expect(summary).toContain('with a key\n  account acme\nUpstream west');
    expect(summary).toContain('Tenant team: weight 1, priority 0\n  upstreams west\n');
  });

  const openai = { url: 'https://api.openai.com' };
  const serving = (...models: string[]) => ({ ...openai, models });
  const azure = { url: 'https://acme.openai.azure.com', deployments: { chat: 'gpt-4.1' } };
  const tenant = (...upstreams: string[]) => ({ key: `key-${upstreams}`, upstreams });
  test.each([
    [{ upstreams: { a: openai, b: openai } }, ['upstream b']],
    [{ upstreams: { a: openai, b: openai }, pools: { o3: { members: ['a'], fallback: ['b'] } } }, []],
    [{ upstreams: { a: openai, b: { url: 'https://api.anthropic.com' } } }, []],
    [{ upstreams: { a: serving('gpt-*'), b: serving('GPT-4*', 'gpt-5') } }, ['upstream b']],
    [{ upstreams: { a: serving('gpt-4*'), b: serving('gpt-*'), c: openai } }, []],
    [{ upstreams: { a: azure, b: azure } }, ['upstream b']],
    [{ upstreams: { a: serving('o3'), b: openai }, pools: { 'o*': ['b'] } }, ['upstream a']],
    [{ upstreams: { a: openai, b: openai }, pools: { 'o*': ['a'], o3: ['b'] } }, ['pool o3', 'upstream b']],
    [{ upstreams: { a: openai, b: openai }, tenants: { x: tenant('a'), y: tenant('b') } }, []],
    [{ upstreams: { a: openai, b: openai }, tenants: { y: tenant('b') } }, ['upstream a']],
  ])('check names what nothing routes to in %j', (file, unrouted) => {
    expect(summarize(configOf(file)).match(/(?<=Nothing routes to the )[^:]+/g) ?? []).toEqual(unrouted);
  });

  test('the pool in the first file works once its comment marks are gone', () => {
    const text = configTemplate().replace(/^( *)# (?=(?:pools|azure|anthropic):| {2}\S)(?! {2}-)/gm, '$1');
    const summary = summarize(parse(text, { OPENAI_API_KEY: 'a', ANTHROPIC_API_KEY: 'b' }));
    expect(summary).toContain('Pool gpt-4.1: azure, openai');
    expect(summary).not.toContain('Nothing routes');
  });
});

describe('calls', () => {
  test('reach Azure and OpenAI members in their own forms, from plain and Azure clients', async () => {
    const { url, east, west } = await poolFor({}, { type: 'azure', deployments: { 'chat-east': 'gpt-4.1' } });
    const options = { apiKey: TEAM_KEY, maxRetries: 0 };
    const clients = [
      new OpenAI({ ...options, baseURL: `${url}/v1` }),
      new AzureOpenAI({ ...options, baseURL: `${url}/openai`, apiVersion: '2024-10-21' }),
    ];
    const answers = [];
    for (const client of clients)
      answers.push(...(await times(6, () => client.chat.completions.create(chatBody()).withResponse())));

    const named = answers.map(({ response }) => response.headers.get('x-tokenweir-upstream'));
    expect(named.sort()).toEqual([...east.requests.map(() => 'east'), ...west.requests.map(() => 'west')]);
    const formsAt = ({ requests }: typeof east) => [
      ...new Set(
        requests.map(({ path, headers, body }) =>
          [path, headers['api-key'], headers.authorization, JSON.parse(body).model].join(),
        ),
      ),
    ];
    expect(formsAt(east)).toEqual([
      '/openai/v1/chat/completions,east-key,,chat-east',
      expect.stringMatching(
        /^\/openai\/deployments\/chat-east\/chat\/completions\?api-version=2024-10-21,east-key,,/,
      ),
    ]);
    expect(formsAt(west)).toEqual(['/v1/chat/completions,,Bearer west-key,gpt-4.1']);
  });

  test('go only to their tenant’s upstreams', async () => {
    const { chat, east, west } = await poolFor({ team: { upstreams: ['west'] }, retries: 0 });
    expect(new Set((await times(6, () => chat())).map(upstreamOf))).toEqual(new Set(['west']));
    expect(upstreamOf(await chat({ model: 'o3' }))).toBe('west');
    const named = await chat({}, {}, `/via/east${CHAT}`);
    expect([named.status, named.json.error.code]).toEqual([403, 'UPSTREAM_NOT_ALLOWED']);
    west.configure(ALWAYS_503);
    expect((await chat()).status).toBe(503);
    expect(east.requests).toEqual([]);
    expect(upstreamOf(await chat({}, bearer(OTHER_KEY)))).toBe('east');
  });

  test('go only to the members whose model their tenant may use, unless it may use the pool’s name', async () => {
    const members = [
      { upstream: 'east', model: 'gpt-4.1' },
      { upstream: 'west', model: 'gpt-4.1-mini' },
    ];
    const tenants = {
      team: { key: TEAM_KEY, models: ['*-mini'] },
      other: { key: OTHER_KEY, models: ['chat'] },
    };
    const { chat } = await poolFor({ pools: { chat: members }, tenants });
    const modelsFor = async (key: string) =>
      new Set((await times(6, () => chat({ model: 'chat' }, bearer(key)))).map(({ json }) => json.model));
    expect(await modelsFor(TEAM_KEY)).toEqual(new Set(['gpt-4.1-mini']));
    expect(await modelsFor(OTHER_KEY)).toEqual(new Set(['gpt-4.1', 'gpt-4.1-mini']));
    expect((await chat({}, bearer(OTHER_KEY))).json.error.code).toBe('MODEL_NOT_ALLOWED');
  });
});

describe('reports', () => {
  test('the log has each call’s pool and a line a minute for it, and can still be replayed', async () => {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
    onTestFinished(() => void vi.useRealTimers());
    const { chat, calls, lines, east } = await poolFor({
      pools: { 'gpt-4.1': ['east', 'west'], idle: ['east'] },
    });
    east.configure({ keys: [] });
    await times(4, () => chat());
    await until(() => expect(calls().filter(({ msg }) => msg === 'call')).toHaveLength(4));
    vi.advanceTimersByTime(180_000);

    expect(calls().find(({ msg }) => msg === 'call')).toMatchObject({ pool: 'gpt-4.1', upstream: 'west' });
    expect(calls().filter(({ msg }) => msg !== 'call')).toMatchObject([
      { msg: 'upstream down', upstream: 'east', model: 'gpt-4.1', cause: 'badKey' },
      {
        msg: 'pool',
        pool: 'gpt-4.1',
        members: [
          { upstream: 'east', calls: 0, share: 0, health: 'down', cause: 'badKey' },
          { upstream: 'west', calls: 4, share: 1, health: 'up', headroom: expect.closeTo(1, 1) },
        ],
      },
    ]);
    const path = join(tempFolder(), 'gateway.log');
    writeFileSync(path, lines.join(''));
    const replay = await runCli(['simulate', path, '--limit', '60']);
    expect(replay).toMatchObject({ code: 0, stdout: expect.stringMatching(/\b4 (?:calls|requests)/) });
  });

  test('the metrics have each member’s health and headroom, and whatever is down', async () => {
    const { chat, admin, east, snapshot } = await poolFor({ retries: 0 });
    east.configure({ faults: [503, { status: 503, headers: { 'retry-after': '86400' } }] });
    await times(2, () => chat());
    await chat({ model: 'o3' });
    const { text } = await admin('/metrics');
    expect(text).toContain('tokenweir_pool_member_up{pool="gpt-4.1",upstream="east",model="gpt-4.1"} 0');
    expect(text).toContain('tokenweir_pool_member_up{pool="gpt-4.1",upstream="west",model="gpt-4.1"} 1');
    expect(text).toMatch(/tokenweir_pool_member_headroom\{.*upstream="west".*\} (?:1|0\.9\d+)\n/);
    expect(text).toContain('tokenweir_upstream_down{upstream="east",model="o3",cause="statedWait"} 1');
    expect((await snapshot()).pools[0].members.map(({ health }) => health)).toEqual(['failing', 'up']);
  });

  test('models that callers invent under a pattern add no members', async () => {
    const { chat, east, west, snapshot } = await poolFor({ pools: { '*': ['east', 'west'] } });
    for (const sandbox of [east, west]) sandbox.configure({ faults: () => 404 });
    for (const model of ['a', 'b', 'c']) await chat({ model });
    expect((await snapshot()).pools[0].members.map(({ upstream }) => upstream)).toEqual(['east', 'west']);
  });
});

describe('a key', () => {
  async function aloneWith(key: object) {
    const { url, seen } = await mockFor();
    return {
      keysSent: () => seen.map(({ headers }) => headers.authorization),
      ...(await gatewayFor(teamFile(url, { upstream: { key } }))),
    };
  }

  test('in a file is read at each sending', async () => {
    const file = join(tempFolder(), 'key');
    const { chat, keysSent } = await aloneWith({ file });
    const missing = await chat();
    expect([missing.status, missing.json.error.code]).toEqual([502, 'UPSTREAM_KEY_UNAVAILABLE']);
    for (const text of ['first\n', '\uFEFFsecond\r\n']) {
      writeFileSync(file, text);
      await chat();
    }
    expect(keysSent()).toEqual(['Bearer first', 'Bearer second']);
  });

  test('from a command is shared by calls, and kept until its refresh', async () => {
    const runs = join(tempFolder(), 'runs');
    const command = `echo run >> ${runs}; echo key-$(grep -c run ${runs})`;
    const { chat, keysSent } = await aloneWith({ command, refresh: '30m' });
    await times(3, () => chat());
    await chat();
    vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 31 * 60_000 });
    onTestFinished(() => void vi.useRealTimers());
    await chat();
    expect(keysSent()).toEqual([1, 1, 1, 1, 2].map((run) => `Bearer key-${run}`));
  });

  test.each([
    ['fails', 'echo secret-output; echo secret-output >&2; exit 3', 'its command ended with status 3'],
    ['prints more than a key', 'echo secret-output and more', 'it is empty, or not one word of ASCII'],
    ['hangs', 'echo secret-output; sleep 60', 'its command took over 9s'],
  ])(
    'whose command %s takes out its member alone, and its output is shown nowhere',
    async (_, command, why) => {
      const { chat, admin, lines, warnings, east } = await poolFor({}, { key: { command } });
      vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'], shouldAdvanceTime: true });
      onTestFinished(() => void vi.useRealTimers());
      const calls = Array.from({ length: 4 }, () => chat());
      await Promise.race(calls);
      if (command.includes('sleep')) {
        // The other member has answered while the command still runs.
        expect(warnings).toEqual([]);
        vi.advanceTimersByTime(9000);
      }
      const answers = await Promise.all(calls);

      expect(answers.map((each) => [each.status, upstreamOf(each)])).toEqual(Array(4).fill([200, 'west']));
      expect(warnings).toEqual([
        `the upstream east ("gpt-4.1") is down: its key could not be read, as ${why}`,
      ]);
      expect(east.requests).toEqual([]);
      const shown = [...answers, await admin('/metrics'), await admin('/dashboard/data')];
      expect([...shown.map(({ text }) => text), ...lines].join()).not.toContain('secret-output');
    },
  );

  test('from a command is kept from the caller, if the command fails or the provider quotes it', async () => {
    const failing = await aloneWith({ command: 'echo secret-output; exit 1' });
    const { url } = await mockFor((response, { headers }) =>
      response
        .writeHead(401)
        .end(JSON.stringify({ error: { message: `Bad key: ${headers.authorization}` } })),
    );
    const quoted = await gatewayFor(teamFile(url, { upstream: { key: { command: 'echo secret-output' } } }));
    const answers = [await failing.chat(), await quoted.chat()];
    expect(answers.map(({ status }) => status)).toEqual([502, 401]);
    expect(JSON.stringify([answers, failing.lines, quoted.lines])).not.toContain('secret-output');
  });
});

describeRedis('two gateways on one Redis', () => {
  async function fleetFor(east: object, west: object, top?: Record<string, unknown>) {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    const file = poolFile(east, west, { store: redis.url, ...top });
    return [await gatewayFor(file), await gatewayFor(file)];
  }
  const clientOf = ({ url }: { url: string }) =>
    new OpenAI({ baseURL: `${url}/v1`, apiKey: TEAM_KEY, maxRetries: 0 });

  test('send a stored response back to the member that made it', async () => {
    const allowUnmetered = ['GET /v1/responses/*'];
    const [east, west] = await Promise.all([sandboxFor(), sandboxFor()]);
    const fleet = await fleetFor({ url: east.url, allowUnmetered }, { url: west.url, allowUnmetered });
    const [one, other] = fleet.map(clientOf);
    const asked = { model: 'gpt-4.1', input: 'Hello' };
    const made = [
      ...(await times(3, () => one.responses.create(asked))),
      ...(await times(3, () => one.responses.stream(asked).finalResponse())),
    ];
    const madeBy = [east, west].map(({ requests }) => requests.length);
    expect(madeBy).not.toContain(0);
    for (const { id } of made) {
      await other.responses.create({ ...asked, previous_response_id: id });
      expect((await other.responses.retrieve(id)).id).toBe(id);
    }
    expect([east, west].map(({ requests }) => requests.length)).toEqual(madeBy.map((count) => 3 * count));
  });

  test('send a call about a file to the member that took the upload', async () => {
    const east = await mockFor();
    const west = await mockFor((response, { url }) =>
      url === '/v1/files'
        ? response.setHeader('content-type', 'application/json').end('{"id":"file-abc"}')
        : answer(response),
    );
    const [one, other] = await fleetFor({ url: east.url }, { url: west.url, allowUnmetered: ['/v1/files*'] });
    const file = new File(['text'], 'notes.txt');
    const { id } = await clientOf({ url: `${one.url}/via/west` }).files.create({
      file,
      purpose: 'user_data',
    });
    const messages = [{ role: 'user', content: [{ type: 'file', file: { file_id: id } }] }];
    expect((await times(4, () => other.chat({ messages }))).map(upstreamOf)).toEqual(Array(4).fill('west'));
    await clientOf(other).files.delete(id);
    expect([west.seen.at(-1)?.url, east.seen]).toEqual(['/v1/files/file-abc', []]);
  });

  test('share the verdict that a member is down, and that it is back', async () => {
    const [east, west] = await Promise.all([sandboxFor(ALWAYS_503), sandboxFor()]);
    const [one, other] = await fleetFor({ url: east.url }, { url: west.url }, { retries: 0 });
    const healthAt = async ({ snapshot }: typeof one) => (await snapshot()).pools[0].members[0].health;
    await one.chat({}, {}, `/via/west${CHAT}`);
    for (let sent = 0; sent < 10; sent++) await one.chat({}, {}, `/via/east${CHAT}`);
    expect(one.calls()).toContainEqual(expect.objectContaining({ msg: 'upstream down', cause: 'errors' }));

    const sinceMs = Date.now();
    expect((await times(20, () => other.chat())).map(upstreamOf)).toEqual(Array(20).fill('west'));
    const probesDue = Math.ceil((Date.now() - sinceMs) / 1000);
    expect(east.requests.length).toBeLessThanOrEqual(10 + probesDue);
    expect(await healthAt(other)).toBe('down');

    east.configure({ faultRates: {} });
    for (const gateway of [other, one]) {
      await until(async () => expect(upstreamOf(await gateway.chat())).toBe('east'));
      expect(await healthAt(gateway)).toBe('up');
    }
  });
});

describe.each([
  ['its tenant’s limit', (limits: object[]) => ({ team: { limits } })],
  ['the limit on all calls', (limits: object[]) => ({ limits })],
])('after a reload, a call that waits for %s', (_, limitedBy) => {
  const SCARCE = limitedBy([{ requests: 1, per: '1h' }]);
  const AMPLE = limitedBy([{ requests: 1_000_000, per: '1h' }]);

  async function waitingCall() {
    const { url, seen } = await mockFor();
    const fileOf = (top: object, key = 'old-key') =>
      poolFile({ url, key }, { url, key: `${key}-2` }, { maxWait: '2h', ...top });
    const { gateway, chat, snapshot } = await gatewayFor(fileOf(SCARCE));
    await chat();
    const call = chat();
    await until(async () => expect((await snapshot()).totals.waiting).toBe(1));
    const reload = (top: object, key?: string) => {
      gateway.reload(configOf(fileOf(top, key)));
      return call;
    };
    return { reload, seen };
  }

  test('is woken by a raised limit, and goes with the new key', async () => {
    const { reload, seen } = await waitingCall();
    expect((await reload(AMPLE, 'new-key')).status).toBe(200);
    expect(seen[1].headers.authorization).toMatch(/^Bearer new-key/);
  });

  test.each([
    ['tenant', { other: { key: OTHER_KEY } }],
    ['key', { team: { key: 'another-team-key' } }],
  ])('is refused if its %s was removed', async (_, tenants) => {
    const { reload, seen } = await waitingCall();
    const { status, json } = await reload({ ...AMPLE, tenants });
    expect([status, json.error.code, seen.length]).toEqual([401, 'INVALID_API_KEY', 1]);
  });
});
