import type { UserPrice } from '../ai/cost/types.js';
import type { UpstreamType } from '../ai/upstream/upstream.js';

/** The flags of `tokenweir batch`, whose help says what each means. */
export interface BatchOptions {
  input: string;
  out?: string | undefined;
  csv?: string | undefined;
  budget?: number | undefined;
  dryRun?: boolean | undefined;

  upstream?: string | undefined;
  provider?: UpstreamType | undefined;
  keyEnv?: string | undefined;
  price?: Record<string, UserPrice> | undefined;
  config?: string | undefined;

  model?: string | undefined;
  prompt?: string | undefined;
  promptFile?: string | undefined;
  system?: string | undefined;
  systemFile?: string | undefined;
  maxTokens?: number | undefined;
  schema?: string | undefined;
  /** `false` numbers the rows even if they have a column named `id`. */
  idColumn?: string | false | undefined;
  encoding?: string | undefined;
}

/** A budget sets aside the most that a call can cost. With no cap, that would be the price of the model's longest answer. */
export const DEFAULT_MAX_TOKENS = 1024;
