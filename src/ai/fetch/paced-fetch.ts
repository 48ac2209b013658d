import { TokenweirError } from '../../errors.js';
import type { Limits } from '../../limits/plan.js';
import { memoryStore } from '../../stores/memory/index.js';
import type { Store } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import { systemClock } from '../../time/system-clock.js';
import { checkCall } from '../call/admission.js';
import { Engine } from '../call/engine.js';
import { repeatabilityOf } from '../call/repeat-safety.js';
import { ignoresShouldRetry } from '../call/repeats.js';
import type { CallSpec } from '../call/types.js';
import { pollReference, referencesOf } from '../protocol/references.js';
import { RefusalError, refusal } from '../protocol/refusal.js';
import { readRequest } from '../protocol/request.js';
import type { AiRequest } from '../protocol/types.js';
import { asPollOf, homeOf, newStateOf, polledMaker } from '../upstream/stored-state.js';
import { type Balances, balances } from './balances.js';
import { type FetchContext, FetchTransport, refusalResponse } from './fetch-transport.js';
import { OpenCalls, type PacedMap, pacedMap } from './map.js';
import {
  type Fetch,
  type PacedOptions,
  readPolicy,
  type TenantAnswer,
  type TenantOptions,
} from './options.js';
import { formOf, type Outgoing, readOutgoing } from './outgoing.js';
import { Placer } from './placer.js';
import { outgoingOf, type PlannedCall } from './planned-call.js';
import { type PacedStats, StatsTally } from './stats.js';
import type { AnyStatuses, StatusesOf } from './statuses.js';
import { TenantLookup } from './tenant-lookup.js';
import { untimedFetch } from './untimed-fetch.js';

export interface PacedFetch<OwnStatuses = AnyStatuses, TenantStatuses = AnyStatuses>
  extends Fetch,
    Balances<OwnStatuses, TenantStatuses> {
  stats(): PacedStats;
  readonly map: PacedMap;
  /** The response with which this call would be refused now, if your own limits would refuse it. Charges nothing. */
  check(call: PlannedCall): Promise<Response | undefined>;
}

type FetchWith<Own, Tenant> = PacedFetch<StatusesOf<{ limits: Own }>, StatusesOf<Tenant>>;

const LANGCHAIN_ADVICE =
  'LangChain ignores ...paced(). Give it { configuration: { fetch }, maxRetries: 0 }, or clientOptions for Anthropic';

/**
 * What `paced` returns. Some frameworks would accept this object and then ignore its `fetch`. Each optional field has
 * the name of such a framework's option and a type that clashes with it, so the mistake does not compile, and the
 * compiler's error shows what to write instead. Only `maxConcurrency` exists at run time: LangChain checks it when it
 * makes a model, so the mistake throws in JavaScript too.
 */
export interface PacedClientOptions<Paced extends Fetch = PacedFetch> {
  fetch: Paced;
  maxRetries: 0;
  timeout: number;
  maxConcurrency?: typeof LANGCHAIN_ADVICE;
  onFailedAttempt?: typeof LANGCHAIN_ADVICE;
  openAIClient?: 'The Agents SDK takes a client: new OpenAI({ ...paced() })';
  modelSettings?: 'The Agents SDK takes a client: setDefaultOpenAIClient(new OpenAI({ ...paced() }))';
  abortSignal?: 'The AI SDK takes the fetch in its provider: createOpenAI({ fetch })';
  providerOptions?: 'The AI SDK takes the fetch in its provider: createOpenAI({ fetch })';
}

/** The longest delay that `setTimeout` takes, which is 24.8 days. With more, or 0, an SDK's timer fires at once. */
const NO_TIMEOUT_MS = 2 ** 31 - 1;

/** Fetches on one store share its lines and what is learned. Those with no store share one for each clock. */
const engines = new WeakMap<Store | Clock, Engine>();

function engineFor(store: Store | undefined, clock: Clock): Engine {
  const engine = engines.get(store ?? clock) ?? new Engine({ store: store ?? memoryStore(), clock });
  engines.set(store ?? clock, engine);
  return engine;
}

/** An SDK would report anything thrown as a connection error, and retry it. So a call that is wrong gets a response. */
function refuse(error: unknown, { dialect }: AiRequest, url: string): Response {
  if (error instanceof RefusalError) return refusalResponse(refusal(dialect, error), url);
  if (!(error instanceof TokenweirError)) throw error;
  return refusalResponse(refusal(dialect, { status: 400, code: error.code, message: error.message }), url);
}

/** A `fetch` that sends calls to AI APIs as fast as their limits allow, and never faster. */
export function pacedFetch<Own extends Limits = Limits, Tenant extends TenantAnswer = TenantOptions>(
  options?: PacedOptions<Own, Tenant>,
): FetchWith<Own, Tenant>;
export function pacedFetch(options: PacedOptions = {}): PacedFetch {
  const policy = readPolicy(options);
  const { clock = systemClock, fetch = untimedFetch() } = options;
  const engine = engineFor(options.store, clock);
  const placer = new Placer(engine, options, policy);
  const { routing } = placer;
  const tenants = new TenantLookup(options.tenants, clock);
  const tally = new StatsTally();
  const context: FetchContext = {
    engine,
    clock,
    fetch,
    openCalls: new OpenCalls(),
    onClose: (record) => tally.close(record),
    onCharge: (record) => tally.charge(record),
  };

  /** Works out whose call it is and where it may go, and gives that to `use`. A call that is wrong gets its refusal. */
  async function withSpec<Result>(
    given: Outgoing,
    use: (spec: CallSpec, outgoing: Outgoing) => Promise<Result>,
  ): Promise<Result | Response> {
    const { body, method, headers, target, isSigned, signal } = given;
    const form = formOf(given);
    const asked = readRequest(form ? { ...given, body: await form } : given);
    try {
      const references = routing?.hasPools
        ? referencesOf(asked, target.path, target.query)
        : pollReference(asked);
      const lookup = engine.storedStateOf(references, policy.allowsInOutage && asked.polls === undefined);
      const state = lookup && (await lookup);
      const polled = polledMaker(asked, state);
      const outgoing = polled ? { ...given, tenant: polled.tenant ?? '' } : given;
      const request = polled ? asPollOf(asked, polled) : asked;
      // The tenant is recorded only for a background answer, so that the polls which show its cost can charge that
      // tenant.
      const owner = request.extras.background ? outgoing.tenant : undefined;
      const followsState = routing?.hasPools || owner !== undefined;
      const own = tenants.find(outgoing.tenant, signal);
      const spec: CallSpec = {
        request,
        body,
        placement: placer.place(outgoing, request, own instanceof Promise ? await own : own, homeOf(state)),
        isOwnPoll: polled !== undefined,
        // An upstream gets its own key, and not the caller's signature.
        isSigned: isSigned && !routing,
        newState: followsState ? newStateOf(request, method, target.path, owner, state) : undefined,
        ignoresShouldRetry: ignoresShouldRetry(headers),
        repeatability: repeatabilityOf(request, method, target.path, headers),
      };
      return use(spec, outgoing);
    } catch (error) {
      return refuse(error, asked, given.url);
    }
  }

  function start(spec: CallSpec, outgoing: Outgoing): Promise<Response> {
    tally.start(spec.placement);
    return new FetchTransport(context, outgoing, spec).response;
  }

  async function check(spec: CallSpec, { url }: Outgoing): Promise<Response | undefined> {
    const reason = await checkCall(engine, spec);
    return reason && refusalResponse(refusal(spec.request.dialect, reason), url);
  }

  const pacedCall: Fetch = async (input, init) => {
    // The OpenAI SDK fetches `data:,` to see what kind of fetch it was given.
    if (typeof input === 'string' && /^(?:data|blob):/i.test(input)) return fetch(input, init);
    const read = readOutgoing(input, init ?? {});
    const outgoing = read instanceof Promise ? await read : read;
    outgoing.signal?.throwIfAborted();
    return withSpec(outgoing, start);
  };
  return Object.assign(pacedCall, {
    stats: () => tally.report(engine, routing),
    map: pacedMap(context.openCalls, clock),
    ...balances(engine, placer, tenants),
    check: async (call: PlannedCall) => withSpec(await outgoingOf(call), check),
  });
}

/**
 * Options for the OpenAI and Anthropic clients: a paced fetch, with the SDK's own retries and timeout turned off,
 * because an SDK counts time in line against its timeout.
 */
export function paced<Own extends Limits = Limits, Tenant extends TenantAnswer = TenantOptions>(
  options?: PacedOptions<Own, Tenant>,
): PacedClientOptions<FetchWith<Own, Tenant>> {
  return {
    fetch: pacedFetch(options),
    maxRetries: 0,
    timeout: NO_TIMEOUT_MS,
    maxConcurrency: LANGCHAIN_ADVICE,
  };
}
