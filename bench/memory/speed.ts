// One entrant. Whenever it is asked, it makes a number of decisions and says how many that is a second.
import { answerWith } from '../support/rounds.js';
import { decider, fullWindowDecider, makeKeys } from './entrants.js';

const { name, keyCount, isAwaited, fullWindow } = JSON.parse(process.argv[2]);
const decideMany = fullWindow ? fullWindowDecider(fullWindow) : decider(name, makeKeys(keyCount), isAwaited);
answerWith(({ count }: { count: number }) => decideMany(count));
