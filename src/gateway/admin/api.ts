import type { FastifyError, FastifyInstance } from 'fastify';
import { RefusalError } from '../../ai/gateway.js';
import type { Registry } from '../registry/registry.js';
import { refuse } from './bodies.js';
import type { Operations } from './operations.js';
import { keyFilter, type QueryParameters } from './queries.js';

const MAX_BODY_BYTES = 16 * 1024;
const ROUTES =
  'GET and POST /admin/keys, DELETE /admin/keys/ID, and POST /admin/credits, /admin/spend and /admin/resume';

/** The routes under `/admin`, which only `adminKey` opens. */
export function registerApi(app: FastifyInstance, operations: Operations, registry: () => Registry): void {
  // The key comes first, so that a stranger's body is never read.
  app.addHook('onRequest', async ({ headers, method, query }) => {
    const { keyring, config } = registry();
    if (config.adminKey === undefined)
      throw new RefusalError(403, 'ADMIN_KEY_UNSET', "Set adminKey in the gateway's file to use this");
    if (keyring.viewer(headers) !== 'admin')
      throw new RefusalError(403, 'ADMIN_KEY_NEEDED', 'Only the adminKey opens /admin');
    // If `?member=alice` were ignored, her credit would go to the whole tenant.
    const [parameter] = method === 'POST' || method === 'DELETE' ? Object.keys(query as QueryParameters) : [];
    if (parameter !== undefined)
      refuse(`${parameter} is in the query, but a change takes its fields in the body`);
  });
  // `curl -d` calls its body a form, so any body is read as JSON.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser(
    '*',
    { parseAs: 'string', bodyLimit: MAX_BODY_BYTES },
    async (_: unknown, text: string) => parseJson(text),
  );
  app.setErrorHandler((error: FastifyError) => {
    // Fastify's own errors, such as for a body that is too large, are the caller's to mend.
    const status = error.code?.startsWith('FST_') && error.statusCode;
    throw status ? new RefusalError(status, 'INVALID_ARGUMENT', error.message) : error;
  });

  app.post('/admin/keys', async ({ body }, reply) => reply.code(201).send(await operations.issueKey(body)));
  app.get('/admin/keys', async ({ query }) => {
    const isAskedFor = keyFilter(query as QueryParameters);
    return { keys: (await operations.listKeys()).filter(isAskedFor) };
  });
  app.delete<{ Params: { id: string } }>('/admin/keys/:id', ({ params }) => operations.revokeKey(params.id));
  app.post('/admin/credits', ({ body }) => operations.addCredit(body));
  app.post('/admin/spend', ({ body }) => operations.correctSpend(body));
  app.post('/admin/resume', ({ body }) => operations.resume(body));
  app.route({
    method: ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'],
    url: '/admin/*',
    handler: async () => {
      throw new RefusalError(404, 'ROUTE_NOT_FOUND', `The admin routes are ${ROUTES}`);
    },
  });
}

function parseJson(text: string): unknown {
  try {
    return text.trim() === '' ? undefined : JSON.parse(text.trim());
  } catch {
    return refuse('The body must be JSON');
  }
}
