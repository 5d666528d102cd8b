import type { Resolve } from '../backend/replacements.js';
import type { Finding } from '../contracts/abilities.js';
import { type Call, backgroundCall } from '../contracts/call.js';
import type { BackendTraits } from '../contracts/traits.js';
import { Connectors } from '../host/connectors/connectors.js';
import { Machine } from '../host/machine.js';
import { Logger } from '../log.js';
import { abortable } from '../util/time.js';
import { type BackendOptions, assemble } from './assembly.js';

/** Has a back end check itself, if it has `diagnostics`. No engine starts, so it is safe beside one that runs. */
export async function diagnoseBackend(options: BackendOptions, signal: AbortSignal): Promise<readonly Finding[]> {
  const { container, parts } = assemble(options);
  const call = backgroundCall(container.get(Logger), signal);
  const findings = Promise.all([
    checkConnectors(parts.traits, container.get, call),
    parts.diagnostics?.diagnose(call) ?? [],
  ]);
  return (await abortable(findings, signal)).flat();
}

/** Whether this node has what the back end's connectors need. */
export async function checkConnectors(traits: BackendTraits, resolve: Resolve, call: Call): Promise<Finding[]> {
  const kinds = resolve(Machine).role === 'controller' ? [] : (traits.connectors ?? []);
  return (await Promise.all(kinds.map((kind) => resolve(Connectors).checkSetup(kind, call)))).flat();
}
