import { boundedCache } from '../../bounded-cache.js';
import type { Ledger } from '../../stores/store.js';
import { DAY_MS } from '../../time/duration.js';
import type { AiRequest, Usage } from '../protocol/types.js';
import { promptTokens } from '../protocol/usage.js';
import { shortHash } from '../upstream/account.js';

/** Every stored answer gets a note, so to save room the notes are kept for less time than providers keep answers. */
const KEPT_MS = DAY_MS;
const MAX_REMEMBERED = 20_000;

/** The last known size, in tokens, of each stored conversation or cache. A fleet shares them in notes. */
export class StoredSizes {
  readonly #ledger: Ledger;
  readonly #known = boundedCache<number>(MAX_REMEMBERED);

  constructor(ledger: Ledger) {
    this.#ledger = ledger;
  }

  /** The size of what a request continues, as far as this process knows. */
  of({ extras: { continues } }: AiRequest): number | undefined {
    return continues && this.#known.get(continues.id);
  }

  /** Reads the size from the store, unless it is known here and cannot have changed. It never rejects. */
  fetch(request: AiRequest): Promise<void> | undefined {
    const { continues } = request.extras;
    if (!continues || (this.#known.has(continues.id) && !continues.grows)) return undefined;
    const learn = async (): Promise<void> => {
      const note = await this.#ledger.readNote(noteKey(continues.id));
      if (note) this.#known.set(continues.id, Number(note.text));
    };
    return learn().catch(() => {});
  }

  /** Hears an answer's usage. `answerId` is the id under which the provider keeps it, if it does. */
  note(request: AiRequest, answerId: string | undefined, usage: Usage): void {
    const { continues } = request.extras;
    const before = promptTokens(usage);
    const after = before + usage.outputTokens;
    if (continues?.grows) this.#set(continues.id, after);
    else if (continues && this.of(request) === undefined) this.#set(continues.id, before);
    if (answerId !== undefined) this.#set(answerId, after);
  }

  #set(id: string, tokens: number): void {
    this.#known.set(id, tokens);
    void this.#ledger.writeNote(noteKey(id), String(tokens), KEPT_MS);
  }
}

function noteKey(id: string): string {
  return `size ${shortHash(id)}`;
}
