import type { NamedFault, SandboxFault, SandboxRequest, SandboxSettings } from './options.js';
import type { Random } from './random.js';

/** The fault for this call, if any: the script's next, or else one by chance. */
export function nextFault(
  { faults, faultRates }: SandboxSettings,
  request: SandboxRequest,
  random: Random,
): SandboxFault | undefined {
  const scripted = typeof faults === 'function' ? faults(request) : (faults as SandboxFault[]).shift();
  if (scripted != null) return scripted;
  let draw = random();
  for (const [fault, rate = 0] of Object.entries(faultRates)) {
    draw -= rate;
    if (draw < 0) return Number(fault) || (fault as NamedFault);
  }
  return undefined;
}
