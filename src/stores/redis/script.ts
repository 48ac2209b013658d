import { createHash } from 'node:crypto';
import type { Redis } from 'ioredis';
import { ADAPTIVE_LUA } from '../../limits/adaptive.lua.js';
import { BACKLOG_LUA } from '../../limits/backlog.lua.js';
import { BUDGET_LUA } from '../../limits/budget.lua.js';
import { CONCURRENCY_LUA } from '../../limits/concurrency.lua.js';
import { CREDIT_LUA } from '../../limits/credit.lua.js';
import { FIXED_WINDOW_LUA } from '../../limits/fixed-window.lua.js';
import { LEAKY_BUCKET_LUA } from '../../limits/leaky-bucket.lua.js';
import { LEARNED_BUCKET_LUA } from '../../limits/learned-bucket.lua.js';
import { PERIODIC_LUA } from '../../limits/periodic.lua.js';
import { RULE_LUA } from '../../limits/rule.lua.js';
import { SLIDING_WINDOW_LUA } from '../../limits/sliding-window.lua.js';
import { TOKEN_BUCKET_LUA } from '../../limits/token-bucket.lua.js';
import { WEIGHTED_WINDOW_LUA } from '../../limits/weighted-window.lua.js';
import { BACKUP_LUA } from './backup.lua.js';
import { BOARD_LUA } from './board.lua.js';
import { COUNTERS_LUA } from './counters.lua.js';
import { KEY_LUA } from './key.lua.js';
import { LEASES_LUA } from './leases.lua.js';
import { MAIN_LUA } from './main.lua.js';
import { NOTES_LUA } from './notes.lua.js';
import type { RawReply } from './reply.js';
import type { Client } from './server.js';
import { STEPS_LUA } from './steps.lua.js';
import { mastersOf } from './upkeep.js';
import { WIRE_LUA } from './wire.lua.js';

/** In order. Each part sees the locals of those before it, and the last returns the function that serves a call. */
const PARTS = [
  RULE_LUA,
  BACKLOG_LUA,
  PERIODIC_LUA,
  BUDGET_LUA,
  ADAPTIVE_LUA,
  CONCURRENCY_LUA,
  FIXED_WINDOW_LUA,
  LEAKY_BUCKET_LUA,
  LEARNED_BUCKET_LUA,
  SLIDING_WINDOW_LUA,
  TOKEN_BUCKET_LUA,
  WEIGHTED_WINDOW_LUA,
  WIRE_LUA,
  KEY_LUA,
  CREDIT_LUA,
  BOARD_LUA,
  LEASES_LUA,
  BACKUP_LUA,
  STEPS_LUA,
  COUNTERS_LUA,
  NOTES_LUA,
  MAIN_LUA,
];

/** The basic script leaves these out. Other parts may use them only for a budget, or in a step outside `BASIC_OPS`. */
const EXTRA_PARTS = [CREDIT_LUA, BACKUP_LUA, COUNTERS_LUA, NOTES_LUA];

interface Source {
  readonly setUp: string;
  readonly script: string;
  readonly sha: string;
}

function sourceOf(parts: readonly string[]): Source {
  const setUp = `local function setUp()${parts.join('\n')}\nend`;
  const script = `${setUp}\nreturn setUp()(KEYS, ARGV)`;
  return { setUp, script, sha: createHash('sha1').update(script).digest('hex') };
}

const WHOLE = sourceOf(PARTS);
const BASIC = sourceOf(PARTS.filter((part) => !EXTRA_PARTS.includes(part)));
/** Each release has its own, so that two can share a server during an upgrade. */
const FUNCTION_NAME = `tokenweir_${WHOLE.sha.slice(0, 16)}`;
// Lua's own libraries are out of reach while Redis loads a function, so it is set up at its first call.
// A call with no keys does nothing more.
const LIBRARY = `#!lua name=${FUNCTION_NAME}
${WHOLE.setUp}
local serve
redis.register_function('${FUNCTION_NAME}', function(keys, arguments)
  serve = serve or setUp()
  return #keys > 0 and serve(keys, arguments)
end)`;

/**
 * Refusals that come before the function starts, after which the same call can safely be sent as a script. The last
 * three are from a server that cannot take writes, which still lets a script read.
 */
const NOT_STARTED = /^(ERR Function not found|ERR unknown command|NOPERM|OOM|NOREPLICAS|MISCONF)\b/;
/** A server may refuse the function only for now, as while it starts. */
const LOAD_AGAIN_MS = 30_000;

/** Returns whether the function can now be called there. Loading also fails when it has been loaded before. */
async function loadOn(master: Redis): Promise<boolean> {
  const [, trial] = await Promise.allSettled([
    master.call('function', 'load', LIBRARY),
    master.call('fcall', FUNCTION_NAME, 0),
  ]);
  return trial.status === 'fulfilled';
}

/**
 * Runs the store's Lua on one connection. Redis sets a script up anew at each call, which costs several times what a
 * decision does, whereas a function is set up once. So the Lua is loaded as a function where the server allows that,
 * and is run as a script until then, and everywhere else. A call with no budget, counter or note gets the basic
 * script, which Redis sets up in about two thirds of the time.
 */
export class Script {
  readonly client: Client;
  #isLoaded = false;
  #nextLoadAtMs = 0;

  constructor(client: Client) {
    this.client = client;
  }

  async #load(): Promise<void> {
    this.#nextLoadAtMs = performance.now() + LOAD_AGAIN_MS;
    this.#isLoaded = (await Promise.all(mastersOf(this.client).map(loadOn))).includes(true);
  }

  async run(args: (string | Buffer)[], isBasic: boolean): Promise<RawReply> {
    try {
      if (this.#isLoaded) return await this.#send('fcall', FUNCTION_NAME, args);
    } catch (error) {
      if (!NOT_STARTED.test((error as Error).message)) throw error;
      this.#isLoaded = false;
    }
    if (performance.now() >= this.#nextLoadAtMs) void this.#load();
    const { script, sha } = isBasic ? BASIC : WHOLE;
    try {
      return await this.#send('evalsha', sha, args);
    } catch (error) {
      if (!(error as Error).message.startsWith('NOSCRIPT')) throw error;
      return this.#send('eval', script, args);
    }
  }

  #send(command: string, name: string, args: (string | Buffer)[]): Promise<RawReply> {
    return this.client.callBuffer(command, [name, ...args]) as Promise<RawReply>;
  }
}
