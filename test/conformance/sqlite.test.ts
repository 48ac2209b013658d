import { sqliteStore } from 'tokenweir/sqlite';
import { matchesMemory } from '../stores/differential.js';
import { PATIENT, tempPaths } from '../stores/support.js';
import { conformanceSuite } from './suite.js';

const newPath = tempPaths();
const open = (now?: () => number) => sqliteStore({ path: newPath(), timeout: PATIENT }, { now });

conformanceSuite('the SQLite store', (clock) => open(clock?.now));
matchesMemory(open);
