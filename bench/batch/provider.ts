// The process of the canned provider. It is sent its options, and replies with its URL.
import { serveProvider } from '../support/provider.js';

process.once('disconnect', () => process.exit());
process.once('message', async (options: object) => process.send?.(await serveProvider(options)));
