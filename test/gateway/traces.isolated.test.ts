import { expect, onTestFinished, test, vi } from 'vitest';
import { answer, bearer, gatewayFor, mockFor, teamFile } from './support.js';

const loaded = vi.hoisted(() => vi.fn());
vi.mock('@opentelemetry/sdk-trace-base', (importOriginal) => {
  loaded();
  return importOriginal();
});

const TRACE_ID = '0af7651916cd43dd8448eb211c80319c';
const PARENT_ID = 'b7ad6b7169203331';
const traceparent = (flags = '01') => ({ traceparent: `00-${TRACE_ID}-${PARENT_ID}-${flags}` });

/** A receiver, which the variables name. Nothing is due before the gateway stops. */
async function collectorFor(variables: Record<string, string> = {}) {
  const collector = await mockFor((response) => response.end());
  const all = { EXPORTER_OTLP_ENDPOINT: collector.url, BSP_SCHEDULE_DELAY: '600000', ...variables };
  for (const [name, value] of Object.entries(all)) vi.stubEnv(`OTEL_${name}`, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  const spans = () =>
    collector.seen
      .flatMap(({ body }) => JSON.parse(String(body)).resourceSpans[0].scopeSpans[0].spans)
      .map((span) => ({
        ...span,
        attributes: Object.fromEntries(
          span.attributes.map(({ key, value }) => [key, Object.values(value)[0]]),
        ),
      }));
  return { ...collector, spans };
}

test.each([
  [{ EXPORTER_OTLP_ENDPOINT: '' }, []],
  [{ SDK_DISABLED: 'TRUE' }, []],
  [{ TRACES_EXPORTER: 'none' }, []],
  [{ TRACES_EXPORTER: 'zipkin' }, [expect.stringContaining('OTEL_TRACES_EXPORTER must be otlp')]],
  [{ EXPORTER_OTLP_PROTOCOL: 'grpc' }, [expect.stringContaining('must be http/protobuf or http/json')]],
])('with %j, OpenTelemetry is not even loaded', async (variables, warnings) => {
  const [{ seen }, warn] = [await collectorFor(variables), vi.fn()];
  loaded.mockClear();
  const { chat, gateway } = await gatewayFor(teamFile((await mockFor()).url), { warn });
  expect((await chat({}, traceparent())).status).toBe(200);
  await gateway.close();
  expect([seen, loaded.mock.calls, warn.mock.calls.flat()]).toEqual([[], [], warnings]);
});

test("a call's span is under its traceparent, shows its wait and attempts, and is sent at shutdown", async () => {
  const collector = await collectorFor({ EXPORTER_OTLP_PROTOCOL: 'http/json' });
  const upstream = await mockFor((response) =>
    upstream.seen.length === 1
      ? response.writeHead(429, { 'retry-after-ms': '500' }).end('{}')
      : answer(response),
  );
  const { chat, gateway } = await gatewayFor(teamFile(upstream.url));
  const { headers } = await chat({}, { ...traceparent(), 'x-tokenweir-tag': 'triage' });
  expect(collector.seen).toEqual([]);
  await gateway.close();

  const spans = collector.spans().sort((a, b) => a.startTimeUnixNano - b.startTimeUnixNano);
  const call = spans.find(({ name }) => name === 'chat gpt-4.1');
  expect(call).toMatchObject({
    traceId: TRACE_ID,
    parentSpanId: PARENT_ID,
    kind: 3,
    attributes: {
      'gen_ai.operation.name': 'chat',
      'gen_ai.provider.name': 'openai',
      'gen_ai.usage.input_tokens': 10,
      'gen_ai.usage.output_tokens': 20,
      'server.address': '127.0.0.1',
      'tokenweir.tenant': 'team',
      'tokenweir.tag': 'triage',
      'tokenweir.attempts': 2,
      'tokenweir.request_id': headers['x-tokenweir-request-id'],
    },
  });
  const inside = spans.filter(({ parentSpanId }) => parentSpanId === call.spanId);
  expect(inside.filter(({ name }) => name === 'attempt')).toMatchObject([
    { status: { code: 2 }, attributes: { 'error.type': 'throttled', 'http.response.status_code': 429 } },
    { status: { code: 0 }, attributes: { 'http.response.status_code': 200 } },
  ]);
  const [wait, last] = inside.slice(-2);
  expect(wait).toMatchObject({ name: 'wait', endTimeUnixNano: last.startTimeUnixNano });
  expect(String(collector.seen[0].body)).not.toMatch(/secret|private prompt/);
  expect(loaded).toHaveBeenCalled();
});

test("a refusal is an error, a broken traceparent starts a trace, and the caller's sampling holds", async () => {
  const collector = await collectorFor({ EXPORTER_OTLP_PROTOCOL: 'http/json' });
  const { chat, gateway } = await gatewayFor(teamFile((await mockFor()).url));
  await chat({}, traceparent('00'));
  await chat({}, { ...bearer('wrong'), traceparent: 'nonsense' });
  await gateway.close();
  expect(collector.spans()).toMatchObject([
    { name: 'request', attributes: { 'error.type': 'INVALID_API_KEY' } },
  ]);
});

test("spans go as protobuf by default, with the variables' name and headers", async () => {
  const { seen } = await collectorFor({ SERVICE_NAME: 'our-gateway', EXPORTER_OTLP_HEADERS: 'x-team=ops' });
  const { chat, gateway } = await gatewayFor(teamFile((await mockFor()).url));
  await chat({}, traceparent());
  await gateway.close();
  expect(seen).toMatchObject([
    { url: '/v1/traces', headers: { 'content-type': 'application/x-protobuf', 'x-team': 'ops' } },
  ]);
  for (const part of [Buffer.from(TRACE_ID, 'hex'), 'our-gateway'])
    expect(seen[0].body.includes(part)).toBe(true);
});

test('a collector that fails is reported, and fails no call and no shutdown', async () => {
  const [{ url }, warn] = [await mockFor((response) => response.writeHead(400).end()), vi.fn()];
  await collectorFor({ EXPORTER_OTLP_ENDPOINT: url });
  const { chat, gateway } = await gatewayFor(teamFile((await mockFor()).url), { warn });
  expect((await chat()).status).toBe(200);
  await gateway.close();
  expect(warn.mock.calls).toEqual([['spans were not delivered: Bad Request']]);
});
