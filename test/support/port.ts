import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';

/** Below the ports that a system gives to connections, and to servers that ask for any port. */
const [FIRST_PORT, PORTS] = [20_000, 12_000];
/** Processes start far apart, so that a port is seldom used again soon after its process has ended. */
let tried = process.pid * 500;

/**
 * A loopback port that nothing else will take while this process lives, for a server that starts later, starts again or
 * never starts. The process keeps the UDP port of the same number, which tells other tests' processes that it is taken.
 */
export async function freePort() {
  for (;;) {
    const port = FIRST_PORT + (tried++ % PORTS);
    const claim = createSocket('udp4').unref();
    try {
      await once(claim.bind(port, '127.0.0.1'), 'listening');
      const server = createServer().listen(port, '127.0.0.1');
      await once(server, 'listening');
      await once(server.close(), 'close');
      return port;
    } catch (error) {
      claim.close();
      if (error.code !== 'EADDRINUSE') throw error;
    }
  }
}
