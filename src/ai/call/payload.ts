import { capMayBeIgnored, likelyCapName } from '../protocol/apis/openai-chat.js';
import { withFormModel } from '../protocol/form.js';
import { isGiven } from '../protocol/json.js';
import { type Rewrites, rewriteBody } from '../protocol/rewrite.js';
import { type Changes, NO_CHANGES, type Tolerance } from '../protocol/tolerance.js';
import type { AiRequest } from '../protocol/types.js';
import type { CallSpec, Destination, UpstreamRequest } from './types.js';

/** A call's body, kept for as long as it may be sent again, and the changes that each destination needs. */
export class Payload {
  /** As the caller asked, without its parsed body, which takes several times the memory of the bytes. */
  readonly request: AiRequest;
  readonly #isSigned: boolean;
  readonly #isJson: boolean;
  readonly #setsMaxTokens: boolean;
  #body: CallSpec['body'];

  constructor({ request, body, isSigned = false }: CallSpec) {
    this.request = {
      ...request,
      body: undefined,
      takesCap: request.takesCap && !isSigned,
      lacksStreamUsage: request.lacksStreamUsage && !isSigned,
    };
    this.#setsMaxTokens = isGiven(request.body?.json.max_tokens);
    this.#isSigned = isSigned;
    this.#body = body;
    this.#isJson = request.body !== undefined;
  }

  get original(): CallSpec['body'] {
    return this.#body;
  }

  /** The request as a destination will get it. `addedCap` is written into one that has no cap and can take one. */
  requestFor({ names, member }: Destination, addedCap: number | undefined): AiRequest {
    const { request } = this;
    const model = names?.deployment;
    const azure = member ? member.upstream.type === 'azure' : request.azure;
    const outputCap = request.outputCap ?? (request.takesCap ? addedCap : undefined);
    const isSame = model === request.model && azure === request.azure && outputCap === request.outputCap;
    return isSame ? request : { ...request, model, azure, outputCap };
  }

  /** `holdsMoney` says that a budget counts on the output cap, which the model must then not ignore. */
  prepare(
    sent: AiRequest,
    holdsMoney: boolean,
    tolerance: Tolerance,
  ): { rewrite: UpstreamRequest['rewrite']; changes: Changes } {
    const { request } = this;
    const streamUsage = sent.lacksStreamUsage && tolerance.streamUsage;
    const addedCap = request.outputCap === undefined ? sent.outputCap : undefined;
    const capName = sent.api === 'chat' ? (tolerance.capName ?? likelyCapName(sent)) : undefined;
    const asked = { ...sent, outputCap: request.outputCap };
    const firmCap = holdsMoney && capName === 'max_tokens' && capMayBeIgnored(asked, this.#setsMaxTokens);
    // Azure's own client names its deployment in the path, and its body may name anything.
    const isRenamed =
      request.polls === undefined && (sent.model !== request.model || (request.azure && !sent.azure));
    const needsChange = isRenamed || streamUsage || firmCap || addedCap !== undefined;
    if (this.#isSigned || request.problem !== undefined || !needsChange)
      return { rewrite: undefined, changes: NO_CHANGES };
    const model = isRenamed ? sent.model : undefined;
    const rewrites = { model, outputCap: addedCap, firmCap, capName, streamUsage };
    return {
      rewrite: () => this.#rewritten(asked, rewrites),
      changes: { streamUsage, addedCap, capName: firmCap || addedCap !== undefined ? capName : undefined },
    };
  }

  #rewritten(asked: AiRequest, rewrites: Rewrites): CallSpec['body'] {
    const body = this.#body;
    if (asked.isForm && rewrites.model !== undefined && body instanceof Uint8Array)
      return withFormModel(body, rewrites.model);
    return (body && this.#isJson ? rewriteBody(asked, body, rewrites) : undefined) ?? body;
  }

  release(): void {
    this.#body = undefined;
  }
}
