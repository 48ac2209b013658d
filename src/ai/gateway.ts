// All that the gateway uses of `ai`.

export { Engine } from './call/engine.js';
export { CAUSE_WORDS } from './call/health-changes.js';
export { maskingSecrets, SHORTEST_SOUGHT_KEY } from './call/key-mask.js';
export { repeatabilityOf } from './call/repeat-safety.js';
export { ignoresShouldRetry } from './call/repeats.js';
export { DEFAULT_RETRY } from './call/retry.js';
export { Routing } from './call/routing.js';
export { TRACER_NAME, type TracedCall, usageAttributes, writeSpans } from './call/spans.js';
export type {
  AdmissionReport,
  CallRecord,
  CallSpec,
  Destination,
  HealthChange,
  Placement,
  Policy,
  Receiver,
  Transport,
  UpstreamRequest,
} from './call/types.js';
export { priceBook } from './cost/book.js';
export { UNIT_RATES } from './cost/price.js';
export type { PriceTable, UserPrice } from './cost/types.js';
export { RATE_FIELDS } from './cost/user-price.js';
export type { LearnedLimit } from './learn/types.js';
export { isAlwaysMetered } from './protocol/apis/apis.js';
export { CREDENTIAL_HEADERS, credentialsOf } from './protocol/credential.js';
export { readForm } from './protocol/form.js';
export { header } from './protocol/header-values.js';
export { listOf, MAX_DEPTH, objectOf, structureProblem, textOf } from './protocol/json.js';
export { type JsonSize, measureJson } from './protocol/json-size.js';
export {
  asksForList,
  isFineTune,
  MAX_REFERENCES,
  pollReference,
  type References,
  referencesOf,
} from './protocol/references.js';
export { type Refusal, RefusalError, type RefusalResponse, refusal } from './protocol/refusal.js';
export { modelsOf, readRequest, VERTEX_TIER_HEADER } from './protocol/request.js';
export { routeOf } from './protocol/route.js';
export type { AiRequest, Dialect, HeaderRecord } from './protocol/types.js';
export { limitTokens, usageOf } from './protocol/usage.js';
export type { OwnLimit } from './schedule/gate.js';
export type { FlowSnapshot } from './schedule/scheduler.js';
export type { Scope } from './schedule/scope.js';
export { callersAccount, signedHeaders } from './upstream/account.js';
export type { Endpoint } from './upstream/endpoint.js';
export type { HealthSnapshot } from './upstream/health.js';
export { type MemberSettings, type PoolSettings, poolOfOne, Router } from './upstream/router.js';
export {
  asPollOf,
  type Home,
  homeOf,
  newStateOf,
  polledMaker,
  type StoredState,
} from './upstream/stored-state.js';
export { readTarget, type Target, withoutKeys } from './upstream/target.js';
export {
  fitsAny,
  KeyError,
  type KeySource,
  type ModelNames,
  UPSTREAM_TYPES,
  Upstream,
  type UpstreamSettings,
  upstreamType,
} from './upstream/upstream.js';
