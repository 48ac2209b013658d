import {
  type AiRequest,
  type Destination,
  fitsAny,
  type HeaderRecord,
  type Home,
  isAlwaysMetered,
  type ModelNames,
  modelsOf,
  RefusalError,
  routeOf,
  type Target,
} from '../../ai/gateway.js';
import { matchesPattern } from '../../pattern.js';
import type { UpstreamConfig } from '../config/schema.js';
import type { Tenant } from '../registry/tenant.js';

/** A caller's request as it has been read, without its body. */
export interface Inbound {
  readonly method: string;
  readonly url: string;
  readonly headers: HeaderRecord;
  readonly target: Target;
  readonly request: AiRequest;
  /** What it costs to change its body, from `parseCostOf`. */
  readonly parseCost: number;
  readonly modelInBody: unknown;
  readonly home: Home | undefined;
  /** The tenants that made the stored state which it refers to, by their stored names. */
  readonly owners: readonly (string | undefined)[];
  /** Whether it polls a background answer that its own tenant made. */
  readonly isOwnPoll: boolean;
}

const PLAIN_PATH = /^[\w./:@~-]+$/;

/** A tenant may use a model by any of its names: the one asked for, which may be a pool's, or the upstream's. */
export function mayUse({ config: { models } }: Tenant, asked: string, names: ModelNames): boolean {
  return (
    models === undefined || fitsAny(models, names) || fitsAny(models, { deployment: asked, model: asked })
  );
}

/** Whether the file lets a call to an endpoint that is not metered go, although its cost cannot be known. */
export function isAllowedUnmetered(
  { allowUnmetered }: UpstreamConfig,
  inbound: Inbound,
  { path }: Target,
): boolean {
  if (inbound.request.metering === 'metered' && isAlwaysMetered(inbound.request.api)) return false;
  // However wide a pattern is, it does not cover an odd spelling of an endpoint that we meter.
  if (!PLAIN_PATH.test(path) || isAlwaysMetered(routeOf('POST', path).api?.name)) return false;
  return allowUnmetered.some(
    (allowed) =>
      (allowed.method ?? inbound.method) === inbound.method &&
      [inbound.target.path, path].some((each) => matchesPattern(allowed.path, each)),
  );
}

/** Why the tenant may not make this call at this destination, if it may not. */
export function objectionTo(
  tenant: Tenant,
  inbound: Inbound,
  destination: Destination,
): RefusalError | undefined {
  const { method, target, request } = inbound;
  const { names, member, allowsUnmetered } = destination;
  // An advisor or a fallback is used as much as the call's own model is.
  const others = modelsOf(request).filter((model) => model !== request.model);
  const mayUseOthers = others.every((model) => mayUse(tenant, model, { deployment: model, model }));
  if (!mayUseOthers || (names !== undefined && !mayUse(tenant, request.model ?? '', names)))
    return new RefusalError(
      403,
      'MODEL_NOT_ALLOWED',
      `This key may use only these models: ${tenant.config.models?.join(', ')}`,
    );
  // Callers that send their own keys may do with them what they like.
  if (member?.passesKeysOn) return undefined;
  const isForeignPoll = request.polls !== undefined && !inbound.isOwnPoll;
  if ((request.metering === 'unmetered' || isForeignPoll) && !allowsUnmetered) {
    const what = isForeignPoll
      ? 'is no background answer of this tenant'
      : `is not metered${request.api ? ' unless its body names one model' : ''}`;
    const message = `${method} ${target.path.slice(0, 200)} ${what}, and is not in the upstream's allowUnmetered`;
    return new RefusalError(403, 'ENDPOINT_NOT_ALLOWED', message);
  }
  // A call that is not metered has no price, so its model matters only to a tenant that may not use all.
  const modelMatters =
    request.metering === 'unmetered' ? tenant.config.models !== undefined : request.metering !== 'free';
  const problem = modelMatters ? (request.problem ?? secondModelProblem(inbound, destination)) : undefined;
  return problem === undefined ? undefined : new RefusalError(400, 'UNREADABLE_REQUEST', problem);
}

/** A request that names two models could be priced as the cheap one and served by the dear one. */
function secondModelProblem(
  { request, modelInBody }: Inbound,
  { member, target }: Destination,
): string | undefined {
  if (
    target.query !== '' &&
    [...new URLSearchParams(target.query).keys()].some((name) => /^model$/i.test(name))
  )
    return 'The model belongs in the body, not in the query';
  const isAzure = member?.upstream.type === 'azure';
  // Azure itself goes by the deployment in the path, whatever the body says.
  const goesByPath = request.api !== 'responses' && request.api !== 'messages';
  if (isAzure && goesByPath && target.path.startsWith('/openai/deployments/')) return undefined;
  // On its way from Azure's client to a member of another kind, the body is given the member's model.
  if (request.azure && !isAzure && member?.pool !== undefined) return undefined;
  const inBody = modelInBody ?? request.model;
  const isSame = inBody === request.model || inBody === `models/${request.model}`;
  return isSame ? undefined : 'The path and the body name different models';
}
