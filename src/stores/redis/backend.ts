import { randomInt } from 'node:crypto';
import type { Cluster, Redis } from 'ioredis';
import {
  type Backend,
  type BackendContext,
  type Batch,
  type BatchResult,
  StoreFailure,
} from '../shared/backend.js';
import { Backups } from './backups.js';
import { Connection } from './connection.js';
import { CORRECTIONS, FAILED, FREED, KEY_PREFIX, NEEDS_PERIODS } from './protocol.js';
import { ScriptReply } from './reply.js';
import { ScriptRequest } from './request.js';
import { Script } from './script.js';
import type { Client, Server } from './server.js';
import { Subscriber } from './subscriber.js';
import { persistenceRisk, sampleKeyIds } from './upkeep.js';

/** Enough to spread a call's own cost thin, and few enough that the server starts while the client still writes. */
const KEYS_PER_CALL = 128;
/** Refusals from a server that is starting, stepping down or moving a slot. */
const TEMPORARY_REFUSAL = /^(LOADING|READONLY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|BUSY|CROSSSLOT)\b/;
const TEMPORARY_RETRY_MS = 25;
/** Four keys are looked at for each that is left with no expiry, so at most about a quarter are idle ones. */
const [SPARED_PER_SWEEP, KEYS_PER_SWEEP] = [64, 256];

/** Runs each group of steps as one call of the store's Lua, on the server's clock. */
export class RedisBackend implements Backend {
  readonly label: string;
  batchesPerCall: number;
  readonly #server: Server;
  readonly #context: BackendContext;
  readonly #connection: Connection<Client>;
  readonly #subscriber: Subscriber;
  readonly #backups: Backups;
  #script: Script | undefined;
  #hasRunBudget = false;
  /** It starts at random, so that processes which make few keys each still do their share. */
  #sparedUntilSweep = randomInt(SPARED_PER_SWEEP);
  /** The latest call, while it is unanswered, and since when the server has been silent. */
  #unanswered: { call: Promise<unknown>; sinceMs: number } | undefined;

  constructor(server: Server, context: BackendContext) {
    this.label = server.label;
    this.batchesPerCall = server.isCluster ? 1 : KEYS_PER_CALL;
    this.#server = server;
    this.#context = context;
    this.#connection = new Connection(server.newClient);
    const newListener = async (): Promise<Redis> => server.newListener(await this.#connection.open());
    this.#subscriber = new Subscriber(newListener, server.keyPrefix + KEY_PREFIX, context, (id) =>
      this.#backups.replace(id),
    );
    this.#backups = new Backups(server, context, () => this.#subscriber.watch(CORRECTIONS));
  }

  connect(): Promise<StoreFailure | undefined> | undefined {
    // Nothing more is sent to a server that has gone silent. In a cluster that would hold up the healthy nodes too.
    if (
      this.#unanswered &&
      !this.#server.isCluster &&
      performance.now() > this.#unanswered.sinceMs + this.#context.timeoutMs
    ) {
      return this.#unanswered.call.then(() => undefined);
    }
    if (this.#connection.ready) return undefined;
    return this.#connection.open().then(
      () => undefined,
      // Trying both of a name's addresses fails with a code and no message.
      (error) => new StoreFailure(this.#describe('cannot be reached', error.message || error.code)),
    );
  }

  run(batches: readonly Batch[]): Promise<BatchResult[]> {
    const call: Promise<BatchResult[]> = this.#backups
      .around(batches, (sent) => this.#call(sent))
      .finally(() => {
        if (this.#unanswered?.call === call) this.#unanswered = undefined;
        else if (this.#unanswered) this.#unanswered.sinceMs = performance.now();
      });
    this.#unanswered = { call, sinceMs: this.#unanswered?.sinceMs ?? performance.now() };
    return call;
  }

  async #call(
    batches: readonly Batch[],
    periodsAtMs = this.#context.now?.() ?? Date.now(),
  ): Promise<BatchResult[]> {
    const client = this.#connection.ready;
    try {
      if (!client) throw new Error('Connection is closed.');
      const request = new ScriptRequest(batches, periodsAtMs);
      const isFirstBudget = !this.#hasRunBudget && request.hasBudget;
      if (this.#script?.client !== client) this.#script = new Script(client);
      const reply = new ScriptReply(
        await this.#script.run(request.toArguments(this.#context, isFirstBudget), request.isBasic),
      );
      const results = batches.map((batch) => this.#result(client, batch, reply));
      this.#sparedUntilSweep -= reply.number();
      for (; this.#sparedUntilSweep < 0; this.#sparedUntilSweep += SPARED_PER_SWEEP) void this.#sweep(client);
      if (isFirstBudget) this.#hasRunBudget = results.every(Array.isArray);
      return results.some((result) => result instanceof Promise)
        ? Promise.all(results)
        : (results as BatchResult[]);
    } catch (error) {
      const { name, message } = error as Error;
      const failure =
        name === 'ReplyError'
          ? this.#refusal(client, message)
          : new StoreFailure(this.#describe('was lost', message), { isInDoubt: true });
      if (client?.isCluster) (client as Cluster).refreshSlotsCache();
      return batches.map(() => failure);
    }
  }

  /** Where a budget may have no expiry, nothing else would delete it. The script gives one to an idle key that it touches. */
  async #sweep(client: Client): Promise<void> {
    const ids = await sampleKeyIds(client, this.#server.keyPrefix, KEYS_PER_SWEEP).catch(() => []);
    const batches = ids.map((id): Batch => ({ id, steps: [{ step: { op: 'touch' }, serial: 0 }] }));
    while (batches.length > 0) await this.#call(batches.splice(0, this.batchesPerCall));
  }

  /** A server that cannot be reached, or will not say, has none that are known. */
  async risks(): Promise<string[]> {
    const risk = await this.#connection
      .open()
      .then(persistenceRisk)
      .catch(() => undefined);
    return risk ? [`${this.label} ${risk}`] : [];
  }

  #result(client: Client, batch: Batch, reply: ScriptReply): BatchResult | Promise<BatchResult> {
    const status = reply.number();
    if (status === NEEDS_PERIODS)
      return this.#call([batch], reply.number()).then(([result]) => result as BatchResult);
    if (status === FAILED) return this.#refusal(client, reply.text() as string);
    if (status === FREED) queueMicrotask(() => this.#context.onFreed(batch.id));
    return batch.steps.map((numbered) => reply.answer(numbered));
  }

  #refusal(client: Client | undefined, reason: string): StoreFailure {
    // A proxy in front of shards looks like one server, but takes one key at a time.
    if (reason.startsWith('CROSSSLOT')) this.batchesPerCall = 1;
    // The master has become a replica. Its address, or Sentinel, leads to the new one.
    const isDemoted = reason.startsWith('READONLY') && !this.#server.isCluster;
    if (isDemoted && client === this.#connection.ready) this.#connection.drop();
    return new StoreFailure(
      this.#describe('cannot be used', reason),
      TEMPORARY_REFUSAL.test(reason) ? { retryInMs: TEMPORARY_RETRY_MS } : {},
    );
  }

  /** A server may repeat a command in its error, and ioredis keeps the command on it, so only redacted text goes on. */
  #describe(problem: string, reason: string): string {
    const { password } = this.#server;
    return `${this.label} ${problem}: ${password ? String(reason).replaceAll(password, '***') : reason}`;
  }

  watch(id: string): void {
    this.#subscriber.watch(id);
  }

  unwatch(id: string): void {
    this.#subscriber.unwatch(id);
  }

  close(): void {
    this.#backups.stop();
    this.#subscriber.close();
    this.#connection.close();
  }
}
