import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { onTestFinished } from 'vitest';

/** A link to a loopback port that can lose a reply: the server applies a command, and the client sees a broken connection. */
export async function lossyLink(port: number) {
  let losesReply = false;
  const server = createServer((client) => {
    const upstream = connect(port, '127.0.0.1');
    // A store's subscriber connects when it likes, and must not be the one to lose the reply.
    let runsLua = false;
    client
      .on('data', (bytes) => (runsLua ||= /fcall|evalsha/i.test(bytes.toString())))
      .on('error', () => {})
      .on('close', () => upstream.destroy())
      .pipe(upstream);
    upstream.on('error', () => {}).on('close', () => client.destroy());
    upstream.on('data', (bytes) => {
      if (!losesReply || !runsLua) return void client.write(bytes);
      losesReply = false;
      client.destroy();
    });
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  return {
    url: `redis://127.0.0.1:${(server.address() as AddressInfo).port}`,
    loseNextReply() {
      losesReply = true;
    },
  };
}
