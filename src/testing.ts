export { createSandbox, type Sandbox } from './sandbox/in-process.js';
export type {
  SandboxFault,
  SandboxLimits,
  SandboxOptions,
  SandboxPrices,
  SandboxRequest,
  SandboxSettings,
  SandboxSizes,
} from './sandbox/options.js';
export type { RecordedRequest, SandboxStats } from './sandbox/recorder.js';
export { type SandboxServer, type SandboxServerOptions, startSandbox } from './sandbox/server.js';
export { type ManualClock, manualClock } from './time/manual-clock.js';
