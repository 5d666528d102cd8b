import type { Finding } from '../contracts/abilities.js';
import { type Call, backgroundCall } from '../contracts/call.js';
import { Connectors } from '../host/connectors/connectors.js';
import { Machine } from '../host/machine.js';
import { Logger } from '../log.js';
import { abortable } from '../util/time.js';
import { type Assembly, type BackendOptions, assemble } from './assembly.js';

/** Has a back end check itself, if it has `diagnostics`. No engine starts, so it is safe beside one that runs. */
export async function diagnoseBackend(options: BackendOptions, signal: AbortSignal): Promise<readonly Finding[]> {
  const assembly = assemble(options);
  const call = backgroundCall(assembly.container.get(Logger), signal);
  const findings = Promise.all([checkConnectors(assembly, call), assembly.parts.diagnostics?.diagnose(call) ?? []]);
  return (await abortable(findings, signal)).flat();
}

/** Whether this node has what the back end's connectors need. */
export async function checkConnectors({ container, parts }: Assembly, call: Call): Promise<Finding[]> {
  const kinds = container.get(Machine).role === 'controller' ? [] : (parts.traits.connectors ?? []);
  return (await Promise.all(kinds.map((kind) => container.get(Connectors).checkSetup(kind, call)))).flat();
}
