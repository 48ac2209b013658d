import { readdirSync } from 'node:fs';
import { parse } from 'csv-parse/sync';
import { describe, expect, test } from 'vitest';
import { csvOf, jsonLines, PROMPT, rig } from './rig.js';

const chatLine = (custom_id, body = {}) => ({
  custom_id,
  method: 'POST',
  url: '/v1/chat/completions',
  body: { model: 'gpt-4.1', messages: [{ role: 'user', content: 'Hello' }], max_tokens: 50, ...body },
});
const prompts = (job) => job.bodies().map(({ messages }) => messages.at(-1).content);

describe('batch lines', () => {
  test("sends OpenAI's as they were written, and writes OpenAI's results", async () => {
    const job = rig({ keys: ['sk-test-key'] });
    const body = '{"model": "text-embedding-3-small", "input": "a", "seed": 9007199254740993}';
    const input = `${jsonLines(chatLine('a'))}{"custom_id": "b", "method": "POST", "url": "/v1/embeddings", "body": ${body}}`;
    expect(await job.run(input)).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('answers to 2 rows'),
    });
    expect(job.sandbox.requests[1]).toMatchObject({ path: '/v1/embeddings', body });
    expect(job.lines().find(({ custom_id }) => custom_id === 'a')).toEqual({
      id: expect.any(String),
      custom_id: 'a',
      response: {
        status_code: 200,
        request_id: expect.any(String),
        body: expect.objectContaining({ object: 'chat.completion' }),
      },
      error: null,
    });
    expect(readdirSync(job.folder).sort()).toEqual(['in', 'out.jsonl', 'out.jsonl.journal']);
  });

  test("sends Anthropic's as messages, with its key", async () => {
    const job = rig();
    const params = { model: 'claude-haiku-4-5', max_tokens: 50, messages: [{ role: 'user', content: 'Hi' }] };
    const env = { ANTHROPIC_API_KEY: 'sk-ant-key' };
    await job.run(jsonLines({ custom_id: 'a', params }), { upstream: 'https://api.anthropic.com' }, { env });
    expect(job.sandbox.requests).toMatchObject([
      { path: '/v1/messages', headers: { 'x-api-key': 'sk-ant-key', 'anthropic-version': '2023-06-01' } },
    ]);
    expect(job.lines()[0].response.body.type).toBe('message');
  });

  test.each([0, 2])("reads Anthropic's list of requests, indented by %i", async (indent) => {
    const job = rig();
    const params = { model: 'claude-haiku-4-5', max_tokens: 50, messages: [{ role: 'user', content: ']}' }] };
    const file = (...ids) =>
      JSON.stringify({ requests: ids.map((custom_id) => ({ custom_id, params })) }, null, indent);
    expect((await job.run(file('a', 'b'))).code).toBe(0);
    expect(job.ids()).toEqual(['a', 'b']);
    expect(job.bodies()).toEqual([params, params]);
    expect((await job.run(file('a', ''))).refusal).toContain(`line ${indent ? 16 : 1}: it has no custom_id`);
  });

  test('names every bad line before anything is sent', async () => {
    const job = rig();
    const input = `{"custom_id": "cut\n${jsonLines(
      chatLine('a'),
      chatLine('a'),
      chatLine(undefined),
      chatLine('b', { stream: true }),
      chatLine('c', { model: undefined }),
      { ...chatLine('d'), url: '/v1/chat/completion' },
      { text: 'a row' },
    )}`;
    expect((await job.run(input)).refusal.split('\n')).toEqual([
      'Nothing was sent, because 7 rows cannot be used.',
      expect.stringMatching(/^in, line 1: it is not one whole JSON object/),
      'in, line 3: its id "a" is also that of line 2',
      'in, line 4: it has no custom_id',
      expect.stringMatching(/^in, line 5: it asks for a stream/),
      'in, line 6: the request names no model',
      expect.stringMatching(/^in, line 7: its "url" must be/),
      expect.stringMatching(/^in, line 8: .*give --model and --prompt/),
    ]);
    expect([job.sandbox.stats().received, job.read('out.jsonl')]).toEqual([0, undefined]);
  });
});

describe('rows', () => {
  test.each([
    ['plain CSV', 'id,text\n1,"a, ""b""\n c"\n2,é\n'],
    ["Excel's", '\uFEFFID;Text\r\n1;"a, ""b""\r\n c"\r\n;\r\n2;é\r\n'],
    ['tabs, below a title', 'Reviews, 2026\n\nid\tnote\ttext\n1\t\t"a, ""b""\n c"\n2\t""\té'],
    ['two files joined', 'id, text\n1, "a, ""b""\n c"\nid, text\n2, é\n'],
    ['JSON Lines', '{"id": 1, "text": "a, \\"b\\"\\n c"}\r\n\r\n{"text": "é", "id": "2"}'],
  ])('reads %s', async (_, input) => {
    const job = rig();
    await job.run(input, PROMPT);
    expect([job.ids(), prompts(job)]).toEqual([
      ['1', '2'],
      ['Classify: a, "b"\n c', 'Classify: é'],
    ]);
  });

  test("never reads a cell's text as a template, and keeps numbers as they were written", async () => {
    const job = rig();
    const input = '{"id": 1234567890123456789, "a": "{{b}} $& $1", "b": {"c": 1.50, "d": [1, 2]}}';
    await job.run(input, { ...PROMPT, prompt: '{{a}}|{{ b.c }}|{{b.d}}|{{"json": 1}}' });
    expect([job.ids(), prompts(job)]).toEqual([
      ['1234567890123456789'],
      ['{{b}} $& $1|1.50|[1, 2]|{{"json": 1}}'],
    ]);
  });

  test.each([
    ['Reviews\nid,body\n1,a\n', 'in, line 2: there is no column "text". The columns are "id", "body"'],
    ['text,text\na,b\n', 'in, line 1: two columns are named "text"'],
    ['id,text\n1,a, b\n2,c\n', 'in, line 2: it has 3 cells and the header has 2'],
    ['id,text\n1,a\n2\n', 'in, line 3: it has 1 cell and the header has 2'],
    ['id,text\n1,a\n1,b\n', 'in, line 3: its id "1" is also that of line 2. Choose another --id-column'],
    ['id,text\n1,"a\n2,"b"\n', 'in: Line 2 has a quote that is not closed'],
    ['{"text": "a"}\n{"body": "b"}\n', 'in, line 2: it has no field "text", only "body"'],
    ['{"text": "a"}\n{"text": NaN}\n', "in, line 2: it is not one whole JSON object (Unexpected token 'N'"],
    ['id,text\n', 'in has no rows'],
    [Buffer.from('text\né\n', 'latin1'), 'give its --encoding'],
  ])('refuses %j', async (input, message) => {
    expect((await rig().run(input, PROMPT)).refusal).toContain(message);
  });

  test('says what it passes over, and which rows are blank', async () => {
    const { stderr } = await rig().run('Reviews\nid,text\n1,a\nTotal,\n', PROMPT);
    expect(stderr).toMatch(/is on line 2.*\n.*empty in 1 row, first on line 4/);
  });

  test('builds the request of each API from the files and flags', async () => {
    const job = rig();
    const schema = { type: 'object', properties: {}, additionalProperties: false };
    const flags = {
      promptFile: job.write('prompt', '\uFEFFRead:\r\n{{text}}\r\n'),
      system: 'Be brief.',
      schema: job.write('schema', JSON.stringify(schema)),
    };
    await job.run('text\na\n', { ...flags, model: 'gpt-4.1' });
    const claude = {
      model: 'claude-haiku-4-5',
      maxTokens: 9,
      provider: 'anthropic',
      keyEnv: 'OPENAI_API_KEY',
    };
    await job.run(undefined, { ...flags, ...claude, out: job.path('claude.jsonl') });
    const user = { role: 'user', content: 'Read:\na' };
    expect(job.bodies()).toEqual([
      {
        model: 'gpt-4.1',
        messages: [{ role: 'system', content: 'Be brief.' }, user],
        max_completion_tokens: 1024,
        response_format: { type: 'json_schema', json_schema: { name: 'answer', strict: true, schema } },
      },
      {
        model: 'claude-haiku-4-5',
        system: 'Be brief.',
        messages: [user],
        max_tokens: 9,
        output_config: { format: { type: 'json_schema', schema } },
      },
    ]);
  });
});

describe('keys', () => {
  const env = { OPENAI_API_KEY: 'openai-key', GROQ_API_KEY: 'groq-key' };
  test.each([
    ['https://api.groq.com/openai/v1', 'Bearer groq-key'],
    ['http://127.0.0.1:9', 'Bearer openai-key'],
    ['https://models.invalid', undefined],
  ])('%s gets %s', async (upstream, authorization) => {
    const job = rig();
    await job.run(csvOf(1), { ...PROMPT, upstream }, { env });
    expect(job.sandbox.requests[0].headers.authorization).toBe(authorization);
  });

  test('names a variable that is not set, and keeps a key out of the errors', async () => {
    const job = rig({ faults: [{ status: 400, body: { error: { message: 'Bad: sk-test-key' } } }] });
    expect((await job.run(csvOf(1), PROMPT, { env: {} })).refusal).toBe(
      'Set OPENAI_API_KEY to your key for api.openai.com',
    );
    await job.run(undefined, PROMPT);
    expect(job.lines('out.errors.jsonl')[0].error.message).toBe('Bad: ***********');
  });
});

test('--dry-run gives the rows, tokens, costs and first request, and needs no key', async () => {
  const job = rig();
  const { code, stdout } = await job.run(csvOf(1000), { ...PROMPT, dryRun: true }, { env: {} });
  expect([code, job.sandbox.stats().received, job.read('out.jsonl'), job.read('out.jsonl.journal')]).toEqual([
    0,
    0,
    undefined,
    undefined,
  ]);
  // gpt-4.1 writes a million tokens for $8, so 256 tokens a row cost $2.05, and 1,024 cost $8.19.
  expect(stdout).toMatch(
    /Rows +1,000\nInput tokens +about [\d,]+\nLikely cost +\$2\.0\d.*\nGreatest cost +\$8\.[2-6]\d/,
  );
  expect(stdout).toContain('"content": "Classify: review 0"');
});

test("--csv puts answers and errors beside the input's columns, in its order, with no formula", async () => {
  const answer = { choices: [{ message: { content: '=HYPERLINK("x")' }, finish_reason: 'stop' }] };
  const faults = ({ body }) =>
    body.includes('bad')
      ? { status: 400, body: { error: { message: 'No' } } }
      : { status: 200, body: answer };
  const job = rig({ faults });
  const flags = { ...PROMPT, csv: job.path('out.csv') };
  await job.run('text,answer\n"@a\nb",-1.5\nbad,+1\n', flags);
  expect(parse(job.read('out.csv'), { bom: true })).toEqual([
    ['text', 'answer', 'tokenweir_answer', 'error'],
    ["'@a\nb", '-1.5', `'=HYPERLINK("x")`, ''],
    ['bad', "'+1", '', 'No'],
  ]);
  expect((await job.run(undefined, flags)).code).toBe(1);
  const theirs = await job.run(undefined, { ...flags, csv: job.write('theirs.csv', 'mine') });
  expect([theirs.refusal, job.read('theirs.csv')]).toEqual([
    expect.stringContaining('did not write it'),
    'mine',
  ]);
});
