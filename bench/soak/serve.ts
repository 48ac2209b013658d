// `tokenweir serve`, with one addition: on SIGUSR2 it collects the garbage and prints what is left.
import { serveCommand } from '../../src/cli/serve.js';

process.on('SIGUSR2', () => {
  // A buffer is freed only by the collection after the one that finds it dead.
  gc?.();
  gc?.();
  const { heapUsed, external } = process.memoryUsage();
  console.error(`live bytes ${heapUsed + external}`);
});

await serveCommand().parseAsync();
