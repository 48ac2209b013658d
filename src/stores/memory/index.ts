import { invalid } from '../../errors.js';
import type { Ledger, Store } from '../store.js';
import { MemoryLedger } from './ledger.js';

/** Keeps usage in this process, and forgets it at exit. Limiters that share one under the same name share their usage. */
export function memoryStore(): Store {
  const ledgers = new Map<string, MemoryLedger>();
  return {
    ledger(name, clock): Ledger {
      if (name === undefined) return new MemoryLedger(clock);
      const ledger = ledgers.get(name) ?? new MemoryLedger(clock);
      if (ledger.clock !== clock)
        throw invalid('The name of a limiter on another clock', 'new to this store', name);
      ledgers.set(name, ledger);
      return ledger;
    },
    async close(): Promise<void> {},
  };
}
