/** Our count of open calls and the provider's differ by those on their way, so "the same" is within this ratio. */
const ALIKE = 0.9;
/** A limit that refusals have pushed this far below where it was found was never one on open calls. */
const DISPROVED = 0.7;
const FIRST_PROBE_ANSWERS = 30;
const MOST_PROBE_ANSWERS = 240;

/** Finds a limit on open calls that nobody states. Its sign is refusals that keep coming at the most ever open. */
export class TrialConcurrency {
  open = 0;
  limit = Infinity;
  #isStated = false;
  #foundAt = 0;
  #mostAdmitted = 0;
  #previous: { open: number; admitted: number } | undefined;
  #matches = 0;
  #matchesNeeded = 1;
  #answersUntilProbe = 0;
  #probeAnswers = FIRST_PROBE_ANSWERS;

  get isStated(): boolean {
    return this.#isStated;
  }

  state(limit: number): void {
    this.limit = limit;
    this.#isStated = true;
  }

  /** `othersOpen` is how many calls were open when this one was sent. */
  hearAnswer(othersOpen: number): void {
    this.#mostAdmitted = Math.max(this.#mostAdmitted, othersOpen + 1);
    if (this.#isStated || othersOpen + 1 < this.limit || --this.#answersUntilProbe > 0) return;
    // The limit may have gone up. Each probe that passes brings the next one sooner.
    this.limit += Math.ceil(this.limit / 50);
    this.#answersUntilProbe = this.#probeAnswers;
    this.#probeAnswers = Math.max(1, this.#probeAnswers / 2);
  }

  /** Returns whether the refusal is put down to open calls. `admitted` counts all the calls let in before it. */
  explains(othersOpen: number, admitted: number): boolean {
    if (this.#isStated) return false;
    if (this.limit === Infinity) {
      if (!this.#isSignOfLimit(othersOpen, admitted)) return false;
      this.#foundAt = othersOpen;
    } else if (othersOpen < DISPROVED * this.#foundAt) {
      this.limit = Infinity;
      this.#mostAdmitted = this.#matches = 0;
      this.#matchesNeeded *= 2;
      return false;
    }
    this.limit = othersOpen >= this.#foundAt ? othersOpen : Math.max(1, Math.floor(ALIKE * (othersOpen + 1)));
    this.#probeAnswers = Math.min(MOST_PROBE_ANSWERS, Math.max(FIRST_PROBE_ANSWERS, 4 * this.#probeAnswers));
    this.#answersUntilProbe = this.#probeAnswers;
    return true;
  }

  #isSignOfLimit(open: number, admitted: number): boolean {
    const previous = this.#previous;
    // While nothing is let in, the count stays the same under any kind of limit.
    if (previous && admitted <= previous.admitted) return false;
    this.#previous = { open, admitted };
    const isAtPeak = open >= Math.max(1, Math.floor(ALIKE * this.#mostAdmitted));
    const isLevel =
      previous !== undefined && open <= previous.open && open >= Math.floor(ALIKE * previous.open);
    this.#matches = isAtPeak && isLevel ? this.#matches + 1 : 0;
    return this.#matches >= this.#matchesNeeded;
  }
}
