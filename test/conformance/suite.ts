import { describe } from 'vitest';
import { againstModels } from './against-models.js';
import { algorithms } from './algorithms.js';
import { credit } from './credit.js';
import { notes } from './notes.js';
import { periods } from './periods.js';
import { limiterRig, type MakeStore } from './rig.js';
import { verbs } from './verbs.js';
import { waiting } from './waiting.js';

/** The promises that every store keeps. `runs` is how many random scripts each limit is held to its model with. */
export function conformanceSuite(title: string, makeStore: MakeStore, runs = 15) {
  describe(title, () => {
    const rig = limiterRig(makeStore);
    describe('against naive models', () => againstModels(rig, runs));
    describe('algorithms', () => algorithms(rig));
    describe('verbs', () => verbs(rig));
    describe('periods', () => periods(rig));
    describe('credit and billing dates', () => credit(rig));
    describe('notes', () => notes(rig));
    describe('waiting', () => waiting(rig));
  });
}
