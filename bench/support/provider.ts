// A provider with no limit, as cheap as one can be, so that its callers are what is measured. It writes prepared bytes
// straight to its sockets, since node:http would cost as much as a bare proxy does.
import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { ANSWERS, type Answer } from './answers.js';

/** Limits that are read and followed like any others, and never reached. */
const FAR_LIMITS = [
  'x-ratelimit-limit-requests: 10000000',
  'x-ratelimit-remaining-requests: 9999999',
  'x-ratelimit-reset-requests: 0s',
  'x-ratelimit-limit-tokens: 900000000000',
  'x-ratelimit-remaining-tokens: 899999999990',
  'x-ratelimit-reset-tokens: 0s',
];
const END_OF_HEAD = '\r\n\r\n';

/** Returns the function that writes the answer. Each event is an HTTP chunk of its own, as from a real provider. */
function prepare({ body, gapMs, repeats }: Answer, headers: string[]) {
  const head = (...more: string[]) =>
    ['HTTP/1.1 200 OK', 'keep-alive: timeout=90', ...headers, ...more].join('\r\n') + END_OF_HEAD;
  const sizeOf = (text: string) => Buffer.byteLength(text);
  const atOnce = (bytes: Buffer) => (socket: Socket) => socket.write(bytes);
  if (!Array.isArray(body)) {
    const json = JSON.stringify(body);
    return atOnce(
      Buffer.from(head('content-type: application/json', `content-length: ${sizeOf(json)}`) + json),
    );
  }
  const start = head('content-type: text/event-stream', 'transfer-encoding: chunked');
  const chunks = (repeats ? body : [...body, '']).map(
    (event) => `${sizeOf(event).toString(16)}\r\n${event}\r\n`,
  );
  if (!gapMs) return atOnce(Buffer.from(start + chunks.join('')));
  return (socket: Socket) => {
    let sent = 1;
    socket.write(start + chunks[0]);
    const timer = setInterval(() => {
      if (socket.destroyed || (sent === chunks.length && !repeats)) clearInterval(timer);
      else if (!socket.writableNeedDrain) socket.write(chunks[sent++ % chunks.length]);
    }, gapMs);
  };
}

/** Hears the head of each request, once its body has gone by. The head must come in one piece, with a `content-length`. */
function readRequests(socket: Socket, onRequest: (head: string) => void) {
  let head = '';
  let dueBytes = 0;
  socket.on('data', (chunk) => {
    if (dueBytes === 0) {
      head = chunk.toString('latin1', 0, chunk.indexOf(END_OF_HEAD) + END_OF_HEAD.length);
      dueBytes = head.length + Number(/content-length: (\d+)/i.exec(head)?.[1] ?? 0);
    }
    dueBytes -= chunk.length;
    if (dueBytes === 0) onRequest(head);
  });
}

/** Resolves to its URL. A request picks one of `ANSWERS` by its `x-request-id`, which a gateway passes on. */
export async function serveProvider({ latencyMs = 0, statesLimit = true } = {}) {
  const writers = new Map(
    Object.entries(ANSWERS).map(([name, answer]) => [name, prepare(answer, statesLimit ? FAR_LIMITS : [])]),
  );
  const server = createServer({ noDelay: true }, (socket) => {
    socket.on('error', () => {});
    readRequests(socket, (head) => {
      const write = writers.get(/x-request-id: (\w+)/i.exec(head)?.[1] ?? 'chat');
      if (!write) throw new Error(`The provider has no answer to\n${head}`);
      if (latencyMs > 0) setTimeout(write, latencyMs, socket);
      else write(socket);
    });
  });
  await once(server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }), 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
