/** Who in this process waits to hear that a key has room. */
export class Watchers {
  private readonly byKey = new Map<string, Set<() => void>>();

  add(key: string, onFreed: () => void): () => void {
    const listeners = this.byKey.get(key) ?? new Set();
    this.byKey.set(key, listeners.add(onFreed));
    return () => {
      if (listeners.delete(onFreed) && listeners.size === 0) this.byKey.delete(key);
    };
  }

  notify(key: string): void {
    const listeners = this.byKey.get(key);
    if (listeners) for (const onFreed of listeners) onFreed();
  }
}
