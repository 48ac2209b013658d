import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { count, shortened } from './format.js';

interface CardProps {
  title: string;
  /** Stands across from the title. */
  aside?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, aside, children }: CardProps): VNode {
  return (
    <section class="card" aria-label={title}>
      <div class="card-head">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

/** A name that a user chose. `bdi` keeps a right-to-left one from reordering the words around it. */
export function Name({ text }: { text: string }): VNode {
  const short = shortened(text);
  return <bdi title={short === text ? undefined : text}>{short}</bdi>;
}

/**
 * At most `most` items, and a button for the rest. Those with the highest `urgency` are chosen, but they keep their
 * order, so that rows do not trade places at each update.
 */
export function useShortlist<Item>(
  items: readonly Item[],
  most: number,
  urgency: (item: Item) => number = () => 0,
): [readonly Item[], VNode | undefined] {
  const [showsAll, setShowsAll] = useState(false);
  if (items.length <= most) return [items, undefined];
  const chosen = new Set(items.toSorted((a, b) => urgency(b) - urgency(a)).slice(0, most));
  return [
    showsAll ? items : items.filter((item) => chosen.has(item)),
    <button
      key="more"
      type="button"
      class="more"
      aria-expanded={showsAll}
      onClick={() => setShowsAll(!showsAll)}
    >
      {showsAll ? 'Show fewer' : `Show all ${count(items.length)}`}
    </button>,
  ];
}
