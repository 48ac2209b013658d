/**
 * The same as `{ ...given, ...changes }`. On Node 20, a spread that is followed by new fields gives every result a
 * hidden class of its own, and all code that reads such options, `fetch` included, is then many times slower.
 */
export function merged<Given extends object>(given: Given | undefined, changes: Given): Given {
  return Object.assign({}, given, changes);
}
