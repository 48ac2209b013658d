// biome-ignore-all lint/suspicious/noTemplateCurlyInString: ${NAME} is the file's own syntax
import { resolve } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parseConfig, upstreamConfig } from '../../src/gateway/config/load.js';
import { summarize } from '../../src/gateway/config/summary.js';

const FULL = `store: sqlite:./usage.db   # beside this file
adminKey: \${ADMIN}
maxWait: 90s
limits:
  - { usd: 1500, per: month }
upstreams:
  azure:
    url: https://acme.openai.azure.com
    key: \${PROVIDER}
    apiVersion: 2024-10-21
    deployments: { chat: gpt-4.1 }
  anthropic: { url: https://api.anthropic.com, key: "\${PROVIDER}", models: [claude-*] }
  cheap:
    url: https://llm.example.org
    perModel:
      gpt-4.1:
        - { requests: 10, per: 1s, burst: 100 }
    prices:
      gpt-4.1: 8
      small: { input: 0.275, output: $1.125 }
tenants:
  search:
    key: \${TEAM}
    weight: 3
    limits:
      - { requests: 600, per: 1m, algorithm: sliding-window }
      - { concurrency: 20 }
    perUser:
      - { tokens: 9000, per: day }
`;
const env = { ADMIN: 'secret-admin', PROVIDER: 'secret-provider', TEAM: 'secret-team' };
const UPSTREAM = 'upstreams: { a: { url: http://127.0.0.1:1 } }\n';

const parse = (text: string, variables: Record<string, string> = env) =>
  parseConfig(text, { env: variables, path: 'f.yaml' });
const limitOf = (line: string) => Object.entries(parse(`${UPSTREAM}limits:\n  - ${line}`).limits)[0];

function errorOf(text: string, variables?: Record<string, string>) {
  try {
    parse(text, variables);
  } catch (error) {
    expect(error).toMatchObject({ code: 'INVALID_ARGUMENT' });
    return (error as Error).message;
  }
  throw new Error('The file was accepted');
}

test('reads every part of a file', () => {
  expect(summarize(parse(FULL))).toBe(`Store: sqlite:${resolve('usage.db')}
Host: 127.0.0.1, port 8787
Calls wait up to 1.5m.
All calls: 1,500 usd per month
Upstream azure: https://acme.openai.azure.com, azure, with a key
  deployment chat runs gpt-4.1
Upstream anthropic: https://api.anthropic.com, anthropic, with a key
  models claude-*
Upstream cheap: https://llm.example.org, compatible, without a key
  gpt-4.1: 10 requests per 1s
  gpt-4.1: $8 a million tokens
  small: $0.275 in and $1.125 out a million tokens
Tenant search: weight 3, priority 0
  600 requests per 1m (sliding-window)
  20 concurrency
  each user: 9,000 tokens per day`);
});

test.each([
  ['CRLF', FULL.replaceAll('\n', '\r\n')],
  ['CR', FULL.replaceAll('\n', '\r')],
  ['a BOM', `\uFEFF${FULL}`],
  ['no-break spaces', FULL.replaceAll(': ', ':\u00A0')],
  ['a bare variable inside braces', FULL.replace('"${PROVIDER}"', '${PROVIDER}')],
  ['a word in another case', FULL.replace('sliding-window', 'SlidingWindow')],
  ['one model without brackets', FULL.replace('[claude-*]', 'claude-*')],
])('%s changes nothing', (_, text) => {
  expect(parse(text).upstreams.get('anthropic')?.key).toBe('secret-provider');
  expect(summarize(parse(text))).toBe(summarize(parse(FULL)));
});

describe('limits', () => {
  test.each(['200000', '200_000', '200,000', '"200,000"', '200 000', '200, 000', '200k', '0.2M', '2e5'])(
    '%s is 200000',
    (text) => {
      expect(limitOf(`{ tokens: ${text}, per: 1 minute }`)).toMatchObject([
        'tokens per 1m',
        { limit: 200_000, perMs: 60_000 },
      ]);
    },
  );

  test.each([
    ['{ usd: $50, per: month }', 'usd per month', 'budget', 50],
    ['{ usd: $1,000,000.50, per: 1 month }', 'usd per month', 'budget', 1_000_000.5],
    ['{ usd: 0, per: month, anchor: 2027-01-15 }', 'usd per month', 'budget', 0],
    ['{ usd: 0.125 }', 'usd in all', 'budget', 0.125],
    ['{ requests: 5, per: 60s }', 'requests per 1m', 'tokenBucket', 5],
    ['{ requests: 5, per: 61s }', 'requests per 61s', 'tokenBucket', 5],
    ['{ requests: 5, per: 24h }', 'requests per day', 'fixedWindow', 5],
    ['{ tokens: 5, per: month, timeZone: Asia/Bangkok }', 'tokens per month', 'fixedWindow', 5],
    ['{ requests: 5, per: day, burst: 2 }', 'requests per day (token-bucket)', 'tokenBucket', 5],
    ['{ requests: 5, per: 1s, algorithm: adaptive, max: 9 }', 'requests per 1s (adaptive)', 'adaptive', 5],
    ['{ requests: 5, per: 1s, algorithm: leaky-bucket }', 'requests per 1s (leaky-bucket)', 'leakyBucket', 5],
    [
      '{ requests: 5, per: 1s, algorithm: weighted-window }',
      'requests per 1s (weighted-window)',
      'weightedWindow',
      5,
    ],
  ])('%s is stored as %s', (line, name, kind, limit) => {
    expect(limitOf(line)).toMatchObject([name, { kind, limit }]);
  });

  test.each([
    ['{ tokens: 200.000, per: 1m }', 'limits[0].tokens could mean thousands or a fraction'],
    ['{ usd: 0,50, per: day }', 'limits[0].usd must be dollars'],
    ['{ usd: , per: day }', 'limits[0].usd must be dollars'],
    ['{ requests: -1, per: 1m }', 'limits[0].requests must be a number above 0'],
    ['{ requests: 5, per: 60 }', 'limits[0].per must be a period with its unit'],
    ['{ requests: 5, per: 1M }', 'limits[0].per must be a period with its unit'],
    ['{ requests: 5 }', 'limits[0].per is missing'],
    ['{ per: 1m }', 'limits[0] must count one of'],
    ['{ requests: 5, tokens: 5, per: 1m }', 'limits[0].tokens needs a line of its own'],
    ['{ concurrency: 5, per: 1m }', 'limits[0].per does not apply'],
    ['{ requests: 5, per: 1m, burst: 9, algorithm: sliding-window }', 'limits[0].burst does not apply'],
    ['{ usd: 5, per: day, timeZone: Mars/Base }', 'timeZone'],
    ['{ usd: 5, per: month, anchor: soon }', 'anchor'],
    ['{ usd: 0, per: 1m, burst: 2 }', 'limit must be'],
    ['{ usd: 10M }', 'limits[0]'],
  ])('%s is refused', (line, message) => {
    const error = errorOf(`${UPSTREAM}limits:\n  - ${line}`);
    expect(error).toContain('f.yaml, line 3: ');
    expect(error).toContain(message);
  });

  test('two of one kind are refused, since they would share their usage', () => {
    const text = `${UPSTREAM}limits:\n  - { requests: 5, per: 1m }\n  - { requests: 9, per: 60s }`;
    expect(errorOf(text)).toBe('f.yaml, line 4: limits[1] is a second limit on requests per 1m');
  });
});

describe('an error names the line and field', () => {
  test.each([
    ['weight', 'wieght', 'line 24: tenants.search.wieght is not a field here; the fields are key, expires'],
    ['tenants', 'tenant', 'line 21: tenant is not a field here'],
    ['output: $1.125', 'ouput: 1', 'line 20: upstreams.cheap.prices.small.ouput is not a field here'],
    ['${TEAM}', '${NOPE}', 'line 23: tenants.search.key needs the environment variable NOPE'],
    ['${TEAM}', '$TEAM', 'line 23: tenants.search.key[0] looks like a variable'],
    ['${TEAM}', 'os.environ/TEAM', "line 23: tenants.search.key has LiteLLM's os.environ/NAME"],
    ['${TEAM}', '', 'line 23: tenants.search.key is missing'],
    ['${TEAM}', '${ADMIN}', 'line 23: tenants.search.key is the same as adminKey on line 2'],
    ['${TEAM}', '${PROVIDER}', 'line 23: tenants.search.key is the same as upstreams.anthropic.key'],
    ['${ADMIN}', '', 'line 2: adminKey must be a key'],
    [
      'tenants:',
      'tenants:\n  ads: { key: secret-team }',
      'line 24: tenants.search.key is the same as tenants.ads.key on line 22',
    ],
    [
      'weight: 3',
      'weight: 3\n    weight: 4',
      'line 25: tenants.search.weight is given twice, first on line 24',
    ],
    ['    url: https://llm.example.org\n', '', 'line 13: upstreams.cheap.url is missing'],
    ['https://llm.', 'https://me:secret-password@llm.', 'line 14: upstreams.cheap.url must be'],
    ['2024-10-21', '21/10/2024', 'line 10: upstreams.azure.apiVersion must be a version'],
    [
      'acme.openai.azure.com',
      'example.org',
      'line 10: upstreams.azure.apiVersion applies only with type: azure',
    ],
    ['[claude-*]', '[*-mini]', 'line 12: upstreams.anthropic.models[0] begins with *'],
    ['[claude-*]', '[]', 'line 12: upstreams.anthropic.models is empty'],
    ['key: "${PROVIDER}"', 'key:secret-typed', 'line 12: upstreams.anthropic.key:… is not a field'],
    ['key: ${TEAM}', 'key: "secret-typed" x', 'line 23: the file is not valid YAML'],
    ['    weight', '\tweight', 'line 24: the file is not valid YAML: Tabs'],
    ['sqlite:./usage.db', 'reddis://:secret-password@host', 'line 1: store must be'],
  ])('%s as %j', (from, to, message) => {
    const error = errorOf(FULL.replace(from, () => to));
    expect(error).toContain(`f.yaml, ${message}`);
    expect(error).not.toContain('secret-');
  });

  test('for every problem at once, and each only once', () => {
    const lines = errorOf(FULL.replace('90s', 'soon'), { PROVIDER: 'p' }).split('\n');
    expect(lines.map((line) => /line (\d+)/.exec(line)?.[1])).toEqual(['2', '3', '23']);
  });
});

describe('variables', () => {
  test('cannot add structure, and are not expanded twice', () => {
    const key = 'a",tenants:{x:{key:y}}#${ADMIN}';
    const config = parse(FULL, { ...env, TEAM: `${key}\n` });
    expect([...config.tenants].map(([name, tenant]) => [name, tenant.key])).toEqual([['search', [key]]]);
  });

  test('that hold a bad value are not shown', () => {
    const error = errorOf(FULL.replace('90s', '${ADMIN}'), { ...env, TEAM: 'secret-a\nweight: 9' });
    expect(error).toMatch(/line 3: maxWait must be.*\n.*line 23: tenants.search.key\[0\] must be/);
    expect(error).not.toContain('secret-');
  });

  test('may stand for a name', () => {
    const config = parse(FULL.replace('chat:', '${CHAT}:'), { ...env, CHAT: 'prod' });
    expect(config.upstreams.get('azure')?.deployments).toEqual(new Map([['prod', 'gpt-4.1']]));
    expect(errorOf(FULL.replace('chat:', '${CHAT}:'))).toContain(
      'line 11: upstreams.azure.deployments needs the environment variable CHAT',
    );
  });

  test('may have a default, and need not be set in a comment', () => {
    expect(parse(`${UPSTREAM}port: \${PORT:-81} # \${NOPE}`).port).toBe(81);
  });
});

test('text stays as written, and names keep their order', () => {
  const config = parse(
    'upstreams:\n  b: { url: http://h, key: 0123, models: [4.10] }\n  2: { url: http://h }',
  );
  expect([...config.upstreams.keys()]).toEqual(['b', '2']);
  expect(config.upstreams.get('b')).toMatchObject({ key: '0123', models: ['4.10'] });
});

test('anchors and merges share settings', () => {
  const config = parse(`${UPSTREAM}tenants:\n  a: &plan { key: k1, weight: 2 }\n  b: { <<: *plan, key: k2 }`);
  expect(config.tenants.get('b')).toMatchObject({ key: ['k2'], weight: 2 });
  expect(errorOf(`${UPSTREAM}limits: &loop [*loop, *loop]`)).toContain('too much');
});

test('sizes and defaults', () => {
  expect(parse(UPSTREAM)).toMatchObject({
    host: '127.0.0.1',
    port: 8787,
    maxBodySize: 32 << 20,
    maxQueueSize: 512 << 20,
  });
  expect(parse(`${UPSTREAM}maxBodySize: 1.5 kb`).maxBodySize).toBe(1536);
});

test('--upstream takes only a web URL, and does not repeat a password', () => {
  expect(upstreamConfig('https://api.openai.com/v1')).toMatchObject({ store: 'memory', maxWait: Infinity });
  expect(() => upstreamConfig('api.openai.com')).toThrow('--upstream must be an http');
  expect(() => upstreamConfig('https://me:hunter2@host')).toThrow(/but got "https:\/\/…host"/);
});

test('a damaged file gives a config or a located error, never a crash', () => {
  const edit = fc.tuple(
    fc.nat(FULL.length),
    fc.nat(12),
    fc.constantFrom(...'{}[]:,-*&#"\n $', '', '<<: ', '__proto__: '),
  );
  fc.assert(
    fc.property(fc.array(edit, { minLength: 1, maxLength: 3 }), (edits) => {
      const text = edits.reduce(
        (text, [at, cut, put]) => text.slice(0, at) + put + text.slice(at + cut),
        FULL,
      );
      try {
        expect(parse(text).upstreams.size).toBeGreaterThan(0);
      } catch (error) {
        expect((error as Error).message).toMatch(/^f\.yaml, line \d+: /);
      }
    }),
    { seed: 6, numRuns: 150 },
  );
});
