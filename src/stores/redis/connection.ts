import type { Cluster, Redis } from 'ioredis';
import type { Client } from './server.js';

/** A connection that is made when it is needed, made afresh after it is lost, and keeps no process alive. */
export class Connection<Kind extends Client> {
  readonly #newClient: () => Kind | Promise<Kind>;
  #client: Kind | undefined;
  #opening: Promise<Kind> | undefined;
  #isClosed = false;

  constructor(newClient: () => Kind | Promise<Kind>) {
    this.#newClient = newClient;
  }

  get ready(): Kind | undefined {
    return this.#client?.status === 'ready' && !this.#opening ? this.#client : undefined;
  }

  async open(): Promise<Kind> {
    if (this.ready) return this.ready;
    this.#opening ??= this.#connect().finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  async #connect(): Promise<Kind> {
    this.drop();
    const client = await this.#newClient();
    if (this.#isClosed) throw new Error('the store was closed');
    this.#client = client;
    // `connect` rejects only with "Connection is closed", and not at all for a database that does not exist.
    let cause: (Error & { lastNodeError?: Error }) | undefined;
    client.on('error', (error) => (cause ??= error));
    if (client.isCluster) (client as Cluster).on('+node', unrefOnConnect);
    else unrefOnConnect(client as Redis);
    await client.connect().catch((error) => (cause ??= error));
    if (!cause) return client;
    this.drop();
    throw cause.lastNodeError ?? cause;
  }

  drop(): void {
    if (this.#client?.status !== 'end') this.#client?.disconnect();
    this.#client = undefined;
  }

  close(): void {
    this.#isClosed = true;
    this.drop();
  }
}

function unrefOnConnect(redis: Redis): void {
  redis.on('connect', () => redis.stream.unref());
}
