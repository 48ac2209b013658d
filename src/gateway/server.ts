import { type AddressInfo, isIPv6 } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { type FastifyInstance, type FastifyReply, type FastifyRequest, fastify } from 'fastify';
import { Engine, type HealthChange, RefusalError } from '../ai/gateway.js';
import { invalid, TokenweirError } from '../errors.js';
import { openStore } from '../stores/open.js';
import type { Store } from '../stores/store.js';
import { Operations } from './admin/operations.js';
import { Resumptions } from './admin/resumptions.js';
import { registerAdmin } from './admin/routes.js';
import { Alerts } from './alerts/alerts.js';
import { budgetChanges, checkReload } from './config/reload.js';
import type { Config } from './config/schema.js';
import { UpstreamDispatcher } from './dispatcher.js';
import { Health } from './health.js';
import { ProxyHandler } from './proxy/handler.js';
import { sendRefusal } from './proxy/refuse.js';
import { checkExposure, exposureWarnings } from './registry/exposure.js';
import { IssuedKeys } from './registry/issued-keys.js';
import { Registry } from './registry/registry.js';
import { LiveActivity } from './report/activity.js';
import { Fleet } from './report/fleet.js';
import { createLog, type LogOutput, StdoutLog } from './report/log.js';
import { Metrics } from './report/metrics.js';
import { OutageWarning } from './report/outage-warning.js';
import { Overview } from './report/overview.js';
import { OwnLimits } from './report/own-limits.js';
import { poolViews } from './report/pools.js';
import { Reporter } from './report/reporter.js';
import { UsageBook } from './report/usage.js';
import { startTraces } from './traces/start.js';
import type { Traces } from './traces/traces.js';

export interface GatewayOptions {
  config: Config;
  /** These three come before the file's. */
  port?: number | undefined;
  host?: string | undefined;
  store?: string | undefined;
  /** For tests, which a busy machine must not fail. */
  storeTimeoutMs?: number | undefined;
  /** Gets one JSON line a call; stdout by default. */
  log?: LogOutput | undefined;
  /** Hears what the operator should know, in words. */
  warn?: ((message: string) => void) | undefined;
}

/** A thousand callers may connect at once, and Node's default would drop half of them. */
const CONNECTION_BACKLOG = 8192;
/** The longest time in which a request may arrive. It does not bound the call's wait or its answer. */
const UPLOAD_TIMEOUT_MS = 600_000;
/** At the exit, callers get this long after `drainTimeout` to read the ends of their answers. */
const LAST_BYTES_MS = 1000;
/** At the exit, a connection that has just been made gets this long to begin its request. */
const FIRST_BYTES_MS = 250;
/** A key that is revoked, or expires, stops within this time and one reading of the store. */
const FOLLOW_ADMIN_EVERY_MS = 500;
const POOL_LINE_EVERY_MS = 60_000;

export async function startGateway(options: GatewayOptions): Promise<Gateway> {
  const { config, host = config.host, port = config.port } = options;
  if (host === '') throw invalid('The host', 'an address such as 127.0.0.1', host);
  checkExposure(config, host);
  const traces = await startTraces((message) => options.warn?.(message));
  const storeOptions = { onWarning: options.warn, timeout: options.storeTimeoutMs };
  const store = await (options.store === undefined
    ? openStore(config.store, config.folder, storeOptions)
    : openStore(options.store, '.', storeOptions));
  const gateway = new Gateway(options, host, store, traces);
  await gateway.listen(port);
  return gateway;
}

/** The running server: its parts, and its life from listening to draining. */
export class Gateway {
  url = '';
  readonly #options: GatewayOptions;
  readonly #warn: (message: string) => void;
  readonly #host: string;
  readonly #store: Store;
  readonly #engine: Engine;
  readonly #outageWarning = new OutageWarning((message) => this.#warn(message));
  readonly #dispatcher = new UpstreamDispatcher(() => this.#registry.config.upstreams);
  readonly #health: Health;
  readonly #reporter: Reporter;
  readonly #metrics = new Metrics();
  readonly #limits: OwnLimits;
  readonly #alerts: Alerts;
  readonly #fleet: Fleet;
  readonly #traces: Traces | undefined;
  readonly #issued: IssuedKeys;
  readonly #resumptions: Resumptions;
  readonly #app: FastifyInstance;
  readonly #tickers: NodeJS.Timeout[];
  #registry: Registry;
  #openResponses = 0;
  #closing: Promise<void> | undefined;

  constructor(options: GatewayOptions, host: string, store: Store, traces: Traces | undefined) {
    this.#options = options;
    this.#warn = options.warn ?? ((): void => {});
    this.#host = host;
    this.#store = store;
    this.#traces = traces;
    const engine = new Engine({ store });
    this.#engine = engine;
    this.#health = new Health(engine.ledger, this.#outageWarning.noteFailure);

    const log = createLog(options.log ?? new StdoutLog(this.#warn));
    const [usage, metrics, activity] = [new UsageBook(engine.ledger), this.#metrics, new LiveActivity()];
    const limits = new OwnLimits(engine.ledger);
    this.#limits = limits;
    const alerts = new Alerts({ ledger: engine.ledger, dispatcher: this.#dispatcher, log, warn: this.#warn });
    this.#alerts = alerts;
    alerts.configure(options.config.alerts);
    const reporter = new Reporter({ log, usage, limits, metrics, activity, alerts, traces });
    this.#reporter = reporter;
    const issued = new IssuedKeys(engine);
    const resumptions = new Resumptions(engine.ledger, (upstream, model) =>
      this.#registry.routing.resume(upstream, model),
    );
    this.#issued = issued;
    this.#resumptions = resumptions;
    this.#registry = this.#registryOf(options.config);
    const fleet = new Fleet(engine, activity);
    this.#fleet = fleet;
    const overview = new Overview({
      engine,
      health: this.#health,
      usage,
      limits,
      activity,
      fleet,
      registry: () => this.#registry,
    });
    this.#tickers = [
      setInterval(() => fleet.tick(), 1000).unref(),
      setInterval(() => alerts.tick(), 1000).unref(),
      setInterval(() => this.#followAdmin().catch(() => {}), FOLLOW_ADMIN_EVERY_MS).unref(),
      setInterval(() => reporter.pools(poolViews(this.#registry.routing)), POOL_LINE_EVERY_MS).unref(),
    ];
    this.#app = this.#createApp(reporter);
    this.#health.addRoutes(this.#app);
    this.#app.register(async (admin) =>
      registerAdmin(admin, {
        registry: () => this.#registry,
        usage,
        metrics,
        overview,
        operations: new Operations({
          ledger: engine.ledger,
          issued,
          resumptions,
          log,
          registry: () => this.#registry,
        }),
      }),
    );
  }

  /** Takes up what the admin has done on other gateways, and stops the waiting calls of keys that have expired. */
  async #followAdmin(): Promise<void> {
    const { keyring, config } = this.#registry;
    if (keyring.hasAnyExpired()) this.#engine.placeAgain();
    if (config.hasTenants || config.adminKey)
      await Promise.all([this.#issued.refresh(), this.#resumptions.follow()]);
  }

  #registryOf(config: Config): Registry {
    const onHealth = (change: HealthChange): void => {
      this.#reporter.health(change);
      this.#warn(change.message);
    };
    for (const warning of exposureWarnings(config, this.#host)) this.#warn(warning);
    return new Registry(
      config,
      this.#host,
      this.#engine,
      { onStoreFailure: this.#outageWarning.noteFailure, onHealth },
      this.#issued,
    );
  }

  #createApp(reporter: Reporter): FastifyInstance {
    const handler = new ProxyHandler(this.#engine, this.#dispatcher, reporter, () => this.#registry);
    const countClosed = (): void => void this.#openResponses--;
    // It runs before Fastify would parse the body, since any body is relayed as it came.
    const relay = (request: FastifyRequest, reply: FastifyReply): void => {
      if (request.url === '/' && request.headers.accept?.includes('text/html')) {
        // Relative, so that it holds behind a proxy that adds a prefix.
        reply.redirect('dashboard');
        return;
      }
      reply.hijack();
      this.#openResponses++;
      reply.raw.on('close', countClosed);
      void handler.receive(request.raw, reply.raw);
    };
    const app = fastify({
      requestTimeout: UPLOAD_TIMEOUT_MS,
      forceCloseConnections: true,
      frameworkErrors: (_, request, reply) => relay(request, reply as FastifyReply),
    });
    app.route({
      method: ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS'],
      url: '/*',
      onRequest: relay,
      handler: relay,
    });
    app.setErrorHandler((error, _, reply) => {
      const known =
        error instanceof TokenweirError ? new RefusalError(503, error.code, error.message) : error;
      sendRefusal(
        reply.hijack().raw,
        'openai',
        known instanceof RefusalError ? known : reporter.fault(error),
      );
    });
    return app;
  }

  /** A store that is down does not stop the start, since it may come back; calls get a 503 meanwhile. */
  async listen(port: number): Promise<void> {
    const host = this.#host;
    try {
      await this.#app.listen({ host, port, backlog: CONNECTION_BACKLOG });
    } catch (cause) {
      await this.close();
      if ((cause as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw cause;
      throw new TokenweirError(
        'INVALID_ARGUMENT',
        `Port ${port} on ${host} is in use; choose another with --port`,
        { cause },
      );
    }
    this.url = `http://${isIPv6(host) ? `[${host}]` : host}:${(this.#app.server.address() as AddressInfo).port}`;
    try {
      await Promise.all([
        this.#limits.read(this.#registry),
        this.#health.storeTakesWrites(),
        this.#fleet.post(),
        this.#followAdmin(),
      ]);
    } catch (error) {
      this.#outageWarning.noteFailure(error);
    }
    // A server that hangs must not hold up the start.
    void this.#store.risks?.().then((risks) => {
      for (const risk of risks) this.#warn(risk);
    });
  }

  /** Usage is kept, and waiting calls go by the new file. If it throws, nothing has changed. */
  reload(config: Config): void {
    const old = this.#registry.config;
    checkExposure(config, this.#host);
    checkReload(old, config);
    for (const name of ['host', 'port', 'store'] as const) {
      const isStale = this.#options[name] === undefined && config[name] !== this.#options.config[name];
      if (isStale) this.#warn(`the new ${name} takes effect at the next start`);
    }
    this.#registry = this.#registryOf(config);
    this.#engine.placeAgain();
    this.#alerts.configure(config.alerts);
    for (const change of budgetChanges(old, config)) this.#warn(change);
  }

  /** Resolves to whether it reloaded. If it did not, the operator hears why. */
  async reloadFrom(readConfig: () => Promise<Config>): Promise<boolean> {
    try {
      this.reload(await readConfig());
      this.#metrics.reloaded('accepted');
      return true;
    } catch (error) {
      this.#metrics.reloaded('rejected');
      this.#warn(`not reloaded, and the old settings stay in force:\n${(error as Error).message}`);
      return false;
    }
  }

  /** Refuses new calls, gives those under way `drainTimeout` to finish, and settles them all. */
  close(): Promise<void> {
    this.#closing ??= this.#drain();
    return this.#closing;
  }

  async #drain(): Promise<void> {
    this.#health.isDraining = true;
    const { drainTimeout } = this.#registry.config;
    const deadlineMs = Date.now() + drainTimeout + LAST_BYTES_MS;
    await this.#engine.drain(drainTimeout);
    await this.#stopListening(deadlineMs);
    for (const ticker of this.#tickers) clearInterval(ticker);
    this.#fleet.leave();
    await this.#app.close();
    this.#reporter.flush();
    await Promise.all([this.#alerts.close(), this.#traces?.close()]);
    await this.#dispatcher.destroy();
    await this.#store.close();
  }

  /** Answers every connection that has been made, since a proxy cannot tell whether a call that is cut off was sent on. */
  async #stopListening(deadlineMs: number): Promise<void> {
    const { server } = this.#app;
    const responsesEnded = async (): Promise<void> => {
      while (this.#openResponses > 0 && Date.now() < deadlineMs) await sleep(10);
    };
    // A slow reader may still have an answer's end to collect.
    await responsesEnded();
    // Closing resets the connections that the kernel has queued, so it follows a turn that has found none.
    let quietTurns = 0;
    server.on('connection', () => (quietTurns = 0));
    while (quietTurns++ < 2 && Date.now() < deadlineMs) await nextTurn();
    await Promise.race([new Promise((resolve) => server.close(resolve)), sleep(FIRST_BYTES_MS)]);
    await responsesEnded();
  }
}
