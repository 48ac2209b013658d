import { sqliteStore } from 'tokenweir/sqlite';
import { PATIENT, tempPaths } from '../stores/support.js';
import { matchesMemory } from './against-memory.js';
import { conformanceSuite } from './suite.js';

const newPath = tempPaths();
const open = (now?: () => number) => sqliteStore({ path: newPath(), timeout: PATIENT }, { now });

conformanceSuite('the SQLite store', (clock) => open(clock?.now));
matchesMemory(open);
