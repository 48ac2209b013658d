import { Readable } from 'node:stream';
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { RefusalError } from '../../ai/gateway.js';
import { registerDashboard } from '../dashboard/routes.js';
import { sentKeys, type Viewer } from '../registry/keyring.js';
import type { Registry } from '../registry/registry.js';
import { EXPOSITION_TYPE } from '../report/exposition.js';
import type { Metrics } from '../report/metrics.js';
import type { Overview } from '../report/overview.js';
import { jsonInSlices, SLICE_SIZE, shortRest, slices } from '../report/slices.js';
import type { OwnSnapshot, WholeSnapshot } from '../report/snapshot.js';
import type { UsageBook } from '../report/usage.js';
import { UsageReport } from '../report/usage-report.js';
import { registerApi } from './api.js';
import type { Operations } from './operations.js';
import { dashboardView, narrowedTo, type QueryParameters, usageQuery } from './queries.js';

interface Sources {
  registry(): Registry;
  usage: UsageBook;
  metrics: Metrics;
  overview: Overview;
  operations: Operations;
}

const JSON_TYPE = 'application/json; charset=utf-8';
const CSV_TYPE = 'text/csv; charset=utf-8';

/** The gateway's own endpoints. None of them reaches a provider. */
export function registerAdmin(
  app: FastifyInstance,
  { registry, usage, metrics, overview, operations }: Sources,
): void {
  app.addHook('onRequest', async ({ raw, routeOptions }, reply) => {
    reply.header('cache-control', 'no-store').header('x-content-type-options', 'nosniff');
    const isPage = /^\/dashboard\/?$/.test(routeOptions.url ?? '');
    const objection = registry().guard.objection(raw, isPage ? 'page' : 'admin');
    if (objection !== undefined) throw new RefusalError(403, 'FORBIDDEN_ORIGIN', objection);
  });
  // A browser's preflight for one of these must meet the hook above, and not the proxy, which would let it through.
  app.addHook('onRoute', ({ method, url }) => {
    if (method !== 'OPTIONS' && !app.hasRoute({ method: 'OPTIONS', url }))
      app.options(url, (_, reply) => reply.code(204).send());
  });
  const viewerOf = async ({ headers: { authorization } }: FastifyRequest): Promise<Viewer> => {
    await registry().keyring.catchUp(sentKeys('', { authorization }));
    return registry().keyring.viewer({ authorization });
  };

  app.get('/favicon.ico', (_, reply) => reply.code(204).send());
  app.get('/usage', async (request, reply) => {
    const viewer = await viewerOf(request);
    const query = usageQuery(request.query as QueryParameters, request.headers.accept);
    const asked = typeof viewer === 'string' ? query : narrowedTo(query, viewer);
    const report = await UsageReport.open(usage, asked, registry().tenants);
    return asked.format === 'csv'
      ? send(reply, CSV_TYPE, report.csv())
      : send(reply, JSON_TYPE, report.json());
  });
  app.get('/metrics', async (request, reply) => {
    if (typeof (await viewerOf(request)) !== 'string') throw registry().keyring.refusal();
    return send(reply, EXPOSITION_TYPE, textInSlices(metrics.lines(await overview.gauges())));
  });
  app.get('/dashboard/data', async (request, reply) => {
    const viewer = await viewerOf(request);
    const view = dashboardView(request.query as QueryParameters);
    const snapshot =
      typeof viewer === 'string'
        ? { viewer, ...(await overview.snapshot(view)) }
        : await overview.own(viewer);
    return send(reply, JSON_TYPE, snapshotJson(snapshot));
  });
  app.register(async (api) => registerApi(api, operations, registry));
  registerDashboard(app);
}

/** A report is made no faster than it is read, and no further once its reader has left. */
function send(reply: FastifyReply, type: string, text: AsyncIterable<string>): FastifyReply {
  return reply.type(type).send(Readable.from(text, { objectMode: false }));
}

async function* textInSlices(lines: Iterable<string>): AsyncGenerator<string> {
  for await (const slice of slices(lines, SLICE_SIZE, shortRest)) yield slice.join('');
}

/** Its lists may be long, so they are written in slices. */
async function* snapshotJson(snapshot: WholeSnapshot | OwnSnapshot): AsyncGenerator<string> {
  const fields = Object.entries(snapshot);
  yield JSON.stringify(Object.fromEntries(fields.filter(([, value]) => !Array.isArray(value)))).slice(0, -1);
  for (const [name, list] of fields.filter(([, value]) => Array.isArray(value))) {
    yield `,"${name}":`;
    yield* jsonInSlices('[]', slices<object>(list), JSON.stringify);
  }
  yield '}';
}
