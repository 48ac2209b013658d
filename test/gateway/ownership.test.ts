import { join } from 'node:path';
import { GoogleGenAI } from '@google/genai';
import OpenAI, { toFile } from 'openai';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { StateMakers } from '../../src/ai/upstream/stored-state.js';
import { TokenweirError } from '../../src/errors.js';
import { tempFolder } from '../support/folder.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { bearer, chatBody, configOf, gatewayFor, mockFor, OTHER_KEY, TEAM_KEY, teamFile } from './support.js';

const USAGE = { input_tokens: 1, output_tokens: 1 };
const responses = (fields: object = {}) => ({ model: 'gpt-4.1', input: 'Hi', ...fields });
const withPart = (part: object) => responses({ input: [{ role: 'user', content: [part] }] });

/** A gateway that allows every endpoint, on an upstream that gives whatever answer the test has set. */
async function rig(fields: object = {}, options: object = {}) {
  let next: unknown;
  const upstream = await mockFor((response) =>
    response
      .setHeader('content-type', 'application/json')
      .end(typeof next === 'string' ? next : JSON.stringify(next ?? {})),
  );
  const file = teamFile(upstream.url, {
    upstream: { type: 'compatible', allowUnmetered: ['/*'] },
    ...fields,
  });
  const gateway = await gatewayFor(file, options);
  const callsBy =
    (key: string, through = gateway) =>
    async (endpoint: string, body?: object | string, answer?: unknown) => {
      const [method, path] = endpoint.split(' ');
      next = answer;
      const text = typeof body === 'object' ? JSON.stringify(body) : body;
      const { status, text: reply } = await through.send(path, { method, headers: bearer(key), body: text });
      return status === 200 ? 200 : /"(?:code|reason)":"(\w+)/.exec(reply)?.[1];
    };
  return { ...gateway, upstream, file, callsBy, team: callsBy(TEAM_KEY), other: callsBy(OTHER_KEY) };
}

describe('an id that a tenant made', () => {
  test('is refused to others wherever a request names it, and stays its own', async () => {
    const { team, other, upstream } = await rig();
    const id = 'file-abc123';
    await team('POST /v1/files', {}, { id });
    const deep = {
      type: 'tool_result',
      content: [{ type: 'document', source: { type: 'file', file_id: id } }],
    };
    const uri = `https://generativelanguage.googleapis.com/v1beta/files/${id}`;
    const uses: [string, (object | string)?][] = [
      [`GET /v1/files/${id}`],
      [`GET /v1/files/${id}/content`],
      [`DELETE /via/main/V1/Files/${id}/`],
      [`GET /download/v1beta/files/${id}:download?alt=media`],
      [`GET /v1/chat/completions/${id}/messages`],
      [`GET /v1/messages/batches/${id}/results`],
      [`POST /v1/fine_tuning/jobs/${id}/cancel`],
      [`GET /v1/responses/${id}`],
      [`GET /v1/vector_stores/vs_old/files/${id}`],
      [`GET /v1/videos/video_old/content?source_id=${id}`],
      ['POST /v1/batches', { input_file_id: id }],
      ['POST /v1/batches', `{"input_file_id":"${id}","input_file_id":"file-old"}`],
      ['POST /v1/batches', `${' '.repeat(100)}{"input_file_id":"${id}"}`],
      ['POST /v1/fine_tuning/jobs', { training_file: id }],
      ['POST /v1/threads/runs', { assistant_id: id }],
      ['POST /v1/messages/batches', { requests: [{ params: { messages: [{ content: [deep] }] } }] }],
      ['POST /v1/responses/input_tokens', responses({ previous_response_id: id })],
      ['POST /v1/responses', responses({ conversation: { id } })],
      ['POST /v1/responses', responses({ type: 'tool_use', previous_response_id: id })],
      ['POST /v1/responses', responses({ input: [{ type: 'item_reference', id }] })],
      ['POST /v1/responses', responses({ previous_response_id: 'resp_old', input: [{ id }] })],
      ['POST /v1/responses', responses({ tools: [{ type: 'code_interpreter', container: id }] })],
      ['POST /v1/responses', responses({ tools: [{ vector_store_ids: [id, ...'abcdefghijk'] }] })],
      [
        'POST /v1/responses',
        responses({ prompt: { id: 'pmpt_old', variables: { metadata: { file_id: id } } } }),
      ],
      ['POST /v1/responses', withPart({ type: 'input_file', file_id: id })],
      ['POST /v1/chat/completions', chatBody({ messages: [{ role: 'assistant', audio: { id } }] })],
      [
        'POST /v1beta/models/gemini-2.5-pro:generateContent',
        { contents: [], cachedContent: `cachedContents/${id}` },
      ],
      [
        'POST /v1beta/models/gemini-2.5-pro:generateContent',
        { contents: { parts: { fileData: { fileUri: uri } } } },
      ],
      ['POST /v1beta/interactions', { model: 'gemini-2.5-pro', previous_interaction_id: id }],
      ['POST /v1beta/interactions', { model: 'gemini-2.5-pro', input: [{ type: 'document', uri }] }],
    ];
    for (const use of uses) expect([use, await other(...use)]).toEqual([use, 'ID_NOT_ALLOWED']);
    expect(upstream.seen).toHaveLength(1);
    for (const use of uses) expect([use, await team(...use)]).toEqual([use, 200]);
  });

  test('is recorded from every kind of answer', async () => {
    const { team, other } = await rig();
    const shared = 'x'.repeat(200);
    await team('POST /v1/responses', responses(), {
      id: `resp_${shared}1`,
      output: [{ id: 'msg_1' }],
      usage: USAGE,
    });
    await other('POST /v1/responses', responses(), { id: `resp_${shared}2`, usage: USAGE });
    await team('POST /v1/chat/completions', chatBody({ store: true }), { id: 'chatcmpl-1' });
    await team('POST /v1beta/cachedContents', {}, { name: 'projects/p/locations/l/cachedContents/123' });
    await team('POST /v1/batches', {}, { id: 'batch_1' });
    await team('GET /v1/batches/batch_1', undefined, {
      output_file_id: 'file-out',
      error_file_id: 'file-err',
    });
    await team('GET /v1/files/file-out/content', undefined, '{"response":{"body":{"id":"resp_batched"}}}\n');
    await team('POST /v1/fine_tuning/jobs', {}, { id: 'ftjob-1' });
    const tuned = { fine_tuned_model: 'ft:gpt-4.1:acme::1', result_files: ['file-steps'] };
    await team('GET /v1/fine_tuning/jobs/ftjob-1', undefined, tuned);
    const ids = [
      `resp_${shared}1`,
      'msg_1',
      'chatcmpl-1',
      '123',
      'file-out',
      'file-err',
      'resp_batched',
      'file-steps',
    ];
    for (const id of ids) expect([id, await other(`GET /v1/things/${id}`)]).toEqual([id, 'ID_NOT_ALLOWED']);
    expect(await other(`GET /v1/responses/resp_${shared}2`)).toBe(200);
    expect(await other('POST /v1/chat/completions', chatBody({ model: tuned.fine_tuned_model }))).toBe(
      'ID_NOT_ALLOWED',
    );
    expect(await other(`DELETE /v1/models/${tuned.fine_tuned_model}`)).toBe('ID_NOT_ALLOWED');
  });

  test('is refused in a form, and in the lines of a batch', async () => {
    const { team, url } = await rig();
    await team('POST /v1/files', {}, { id: 'file-abc123' });
    const upload = async (apiKey: string, id: string) => {
      const line = `{"custom_id":"file-1","body":{"input":[{"file_id":"${id}"}]}}\n`;
      const { files } = new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });
      const file = await toFile(Buffer.from(line.repeat(2)), 'batch.jsonl');
      return files.create({ purpose: 'batch', file }).then(
        () => 200,
        ({ code }) => code,
      );
    };
    expect(await upload(TEAM_KEY, 'file-abc123')).toBe(200);
    expect(await upload(OTHER_KEY, 'file-abc123')).toBe('ID_NOT_ALLOWED');
    expect(await upload(OTHER_KEY, '\\u0066ile-abc123')).toBe('UNREADABLE_REQUEST');
    const body = new FormData();
    body.set('input_reference[file_id]', 'file-abc123');
    const reply = await fetch(`${url}/v1/videos`, { method: 'POST', headers: bearer(OTHER_KEY), body });
    expect((await reply.json()).error.code).toBe('ID_NOT_ALLOWED');
  });

  test('is known to every gateway on the store, and follows a renamed tenant', async () => {
    const folder = tempFolder();
    const options = { store: `sqlite:${join(folder, 'usage.db')}` };
    const { team, file, callsBy } = await rig({}, options);
    await team('POST /v1/files', {}, { id: 'file-1' });
    const tenants = { renamed: { key: TEAM_KEY, formerly: 'team' }, other: { key: OTHER_KEY } };
    const second = await gatewayFor({ ...file, tenants }, options);
    expect(await callsBy(OTHER_KEY, second)('GET /v1/files/file-1')).toBe('ID_NOT_ALLOWED');
    expect(await callsBy(TEAM_KEY, second)('GET /v1/files/file-1')).toBe(200);
  });

  test("is not taken over by another tenant's answer, nor listed among its models", async () => {
    const { team, other, send } = await rig();
    await team('POST /v1/fine_tuning/jobs', {}, { fine_tuned_model: 'ft:a' });
    await other('POST /v1/files', {}, { id: 'ft:a', data: [{ id: 'gpt-4.1' }, { id: 'ft:a' }] });
    const modelsOf = async (key: string) => (await send('/v1/models', { headers: bearer(key) })).json.data;
    expect(await modelsOf(OTHER_KEY)).toMatchObject([{ id: 'gpt-4.1' }]);
    expect(await modelsOf(TEAM_KEY)).toHaveLength(2);
  });
});

test("a field or a text that merely ends in file_id makes nothing a tenant's", async () => {
  const { team, other } = await rig();
  const output = [
    { profile_id: 'file-a', 'my file_id': 'file-b', text: '{"file_id":"file-c"}' },
    { file_id: 'file-d', error_file_id: 'file-e' },
  ];
  await team('POST /v1/responses', responses(), { id: 'resp_1', output });
  for (const id of ['file-a', 'file-b', 'file-c']) expect(await other(`GET /v1/files/${id}`)).toBe(200);
  for (const id of ['file-d', 'file-e']) expect(await other(`GET /v1/files/${id}`)).toBe('ID_NOT_ALLOWED');
});

describe('an id that was made before', () => {
  test("stays anyone's, however one tenant uses it or is shown it", async () => {
    const { team, other } = await rig();
    await team('GET /v1/files/file-read', undefined, { id: 'file-read' });
    await team('GET /v1/batches/batch_old', undefined, { id: 'batch_old', output_file_id: 'file-out' });
    await team('POST /v1/vector_stores', { file_ids: ['file-added'] }, { id: 'vs_new' });
    await team('GET /v1/vector_stores/vs_new/files', undefined, { data: [{ id: 'file-added' }] });
    const cited = { id: 'resp_new', metadata: { id: 'file-echoed' }, output: [{ file_id: 'file-cited' }] };
    await team('POST /v1/responses', responses({ tools: [{ vector_store_ids: ['vs_old'] }] }), cited);
    for (const id of [
      'file-read',
      'batch_old',
      'file-out',
      'file-added',
      'file-echoed',
      'file-cited',
      'vs_old',
    ])
      expect([id, await other(`GET /v1/files/${id}`)]).toEqual([id, 200]);
    expect(await other('GET /v1/responses/resp_new')).toBe('ID_NOT_ALLOWED');
  });

  test("becomes a tenant's if that tenant makes it anew", async () => {
    const { team, other } = await rig();
    await other('GET /v1beta/files/report');
    const named = { file: { name: 'files/report' } };
    await team('POST /upload/v1beta/files', named);
    await team('POST /upload/v1beta/files?upload_id=1', 'Notes', named);
    expect(await other('POST /upload/v1beta/files', named)).toBe('ID_NOT_ALLOWED');
    expect(await other('GET /v1beta/files/report')).toBe('ID_NOT_ALLOWED');
  });

  test("under a file with no tenants is anyone's once there are some", async () => {
    const { gateway, file, team, other } = await rig({ tenants: undefined, pools: { 'gpt-4.1': ['main'] } });
    await team('POST /v1/files', {}, { id: 'file-1' });
    gateway.reload(configOf({ ...file, tenants: { other: { key: OTHER_KEY } } }));
    expect(await other('GET /v1/files/file-1')).toBe(200);
  });
});

test('what the provider does not store is not recorded, so the same id is open to another tenant', async () => {
  const { team, other } = await rig();
  const output = [{ id: 'fc_0', encrypted_content: 'sealed', logprobs: [{ token: 'Hello' }] }];
  await team('POST /v1/responses', responses({ store: false }), { output, usage: USAGE });
  const sending = (item: object) => other('POST /v1/responses', responses({ store: false, input: [item] }));
  expect([await sending({ id: 'fc_0' }), await sending({ id: 'Hello' })]).toEqual([200, 200]);
  expect(await sending({ type: 'reasoning', encrypted_content: 'sealed' })).toBe('ID_NOT_ALLOWED');
});

test("binary uploads are not taken for JSON, and a batch's later pieces are read too", async () => {
  const { team, other, url } = await rig();
  const upload = 'POST /upload/v1beta/files?upload_id=1';
  await team(upload, 'Notes', { file: { name: 'files/abc' } });
  for (const start of ['{', '[', '\0 {']) expect(await other(upload, `${start}\x07\0\x01`)).toBe(200);
  const line = '{"request":{"contents":[{"parts":[{"fileData":{"fileUri":"files/abc"}}]}]}}';
  expect(await other(upload, `${line.slice(-9)}\n${line}`)).toBe('ID_NOT_ALLOWED');
  const { files } = new OpenAI({ baseURL: `${url}/v1`, apiKey: OTHER_KEY, maxRetries: 0 });
  const file = await toFile(Buffer.from('code.py\0\0{"custom_id": name}'), 'code.tar');
  await expect(files.create({ purpose: 'assistants', file })).resolves.toEqual({});
});

test('a list of the whole account is refused, unless no other tenant can use that account', async () => {
  const { team, gateway, file, upstream } = await rig();
  const lists = [
    'files?limit=1',
    'files/',
    'vector_stores',
    'messages/batches',
    'fine_tuning/jobs',
    'projects/p/locations/l/cachedContents',
  ];
  for (const list of lists) expect([list, await team(`GET /v1/${list}`)]).toEqual([list, 'LIST_NOT_ALLOWED']);
  expect(await team('POST /v1beta/files?$httpMethod=GET')).toBe('LIST_NOT_ALLOWED');
  for (const path of ['/v1/conversations/conv_old/items', '/v1/audio/voices', '/health'])
    expect(await team(`GET ${path}`)).toBe(200);
  const tenants = { team: { key: TEAM_KEY }, other: { key: OTHER_KEY, upstreams: ['apart'] } };
  const withAccounts = (ours?: string, theirs?: string) => {
    const main = { ...file.upstreams.main, account: ours };
    const apart = { url: upstream.url, key: 'another-key', account: theirs };
    gateway.reload(configOf({ ...file, upstreams: { main, apart }, tenants }));
    return team('GET /v1/files');
  };
  expect(await withAccounts()).toBe('LIST_NOT_ALLOWED');
  expect(await withAccounts('ours', 'theirs')).toBe(200);
});

test('only a call that names an id asks the store, and it is refused if that fails', async () => {
  const { team } = await rig({ onStoreError: 'allow' });
  const find = vi
    .spyOn(StateMakers.prototype, 'find')
    .mockRejectedValue(new TokenweirError('STORE_UNAVAILABLE', 'down'));
  onTestFinished(() => find.mockRestore());
  const call = { type: 'tool_use', id: 'toolu_1', name: 'read', input: { file_id: 'notes' } };
  const tools = [{ name: 'read', input_schema: { properties: { file_id: { type: 'string' } } } }];
  const messages = [{ role: 'assistant', content: [call] }];
  expect(await team('POST /v1/messages?beta=true', chatBody({ tools, messages }))).toBe(200);
  expect(await team('POST /v1/responses', withPart({ file_url: 'https://example.com/files/a.pdf' }))).toBe(
    200,
  );
  expect(await team('GET /v1/files/file-1')).toBe('STORE_UNAVAILABLE');
  const file_ids = Array.from({ length: 10_001 }, (_, index) => `file-${index}`);
  expect(await team('POST /v1/vector_stores', { file_ids })).toBe('TOO_MANY_IDS');
});

describeRedis('a fleet on Redis', () => {
  test('keeps the owner of a file until it is deleted, and refuses an id that it cannot look up', async () => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    const { team, file, callsBy } = await rig({ onStoreError: 'allow' }, { store: redis.url });
    const other = callsBy(OTHER_KEY, await gatewayFor(file, { store: redis.url }));
    await team('POST /v1/files', {}, { id: 'file-1' });
    expect(await other('GET /v1/files/file-1')).toBe('ID_NOT_ALLOWED');
    const [note] = await redis.client.keys('*note*state*');
    await team('DELETE /v1/vector_stores/vs_1/files/file-1');
    expect(await redis.client.pttl(note)).toBe(-1);
    await team('DELETE /v1/files/file-1');
    expect(await redis.client.pttl(note)).toBeGreaterThan(0);
    await redis.kill();
    expect(await other('GET /v1/files/file-2')).toBe('STORE_UNAVAILABLE');
  });
});

test("a file that Google's SDK uploads in steps is its tenant's", async () => {
  const upstream = await mockFor((response, { headers }) => {
    const isStart = headers['x-goog-upload-command'] === 'start';
    response.setHeader('x-goog-upload-url', `${upstream.url}/upload/v1beta/files?upload_id=u1`);
    response.setHeader('x-goog-upload-status', isStart ? 'active' : 'final');
    response.end(isStart ? '' : '{"file":{"name":"files/abc"}}');
  });
  const settings = { type: 'gemini', allowUnmetered: ['/upload/*', '/v1beta/files/*'] };
  const { url } = await gatewayFor(teamFile(upstream.url, { upstream: settings }));
  const filesOf = (apiKey: string) =>
    new GoogleGenAI({ apiKey, vertexai: false, httpOptions: { baseUrl: url } }).files;
  const { name } = await filesOf(TEAM_KEY).upload({ file: new Blob(['Notes'], { type: 'text/plain' }) });
  await filesOf(TEAM_KEY).get({ name });
  await expect(filesOf(OTHER_KEY).get({ name })).rejects.toThrow('ID_NOT_ALLOWED');
});

test('a call with no model goes to an upstream that allows its endpoint, or that made its id', async () => {
  const reply = (response) => response.end('{"id":"file-1"}');
  const [first, second, third] = await Promise.all([mockFor(), mockFor(), mockFor(reply)]);
  const upstreams = {
    first: { url: first.url, type: 'openai', key: 'key-1' },
    second: { url: second.url, type: 'openai', key: 'key-2', allowUnmetered: ['/v1/files*'] },
    third: { url: third.url, type: 'openai', key: 'key-3', allowUnmetered: ['/v1/files*'] },
    claude: { url: first.url, type: 'anthropic', key: 'key-4' },
  };
  const { send } = await gatewayFor(teamFile(first.url, { upstreams }));
  const servedBy = async (path: string, body?: string, more = {}) => {
    const { status, headers } = await send(path, { headers: { ...bearer(TEAM_KEY), ...more }, body });
    return headers['x-tokenweir-upstream'] ?? status;
  };
  expect(await servedBy('/v1/files', '{}')).toBe('second');
  expect(await servedBy('/v1/files/file-old')).toBe('second');
  expect(await servedBy('/via/third/v1/files', '{}')).toBe('third');
  expect(await servedBy('/v1/files/file-1')).toBe('third');
  expect(await servedBy('/v1/batches', '{}')).toBe(403);
  expect(await servedBy('/v1/files', '{}', { 'anthropic-version': '2023-06-01' })).toBe(403);
});
