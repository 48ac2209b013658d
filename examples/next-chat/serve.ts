// Serves the route without Next.js.
import { serve } from '@hono/node-server';
import { POST } from './route.js';

serve({ fetch: POST, port: Number(process.env.PORT ?? 3000), hostname: '127.0.0.1' }, ({ port }) =>
  console.log(`POST http://127.0.0.1:${port}/api/chat`),
);
