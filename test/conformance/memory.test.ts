import { memoryStore } from 'tokenweir';
import { conformanceSuite } from './suite.js';

conformanceSuite('the memory store', memoryStore, 30);
