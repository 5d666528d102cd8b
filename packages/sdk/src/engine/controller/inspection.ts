import type { Placement } from '../../cluster/routing/placement-record.js';
import { type Page, type Routing, pageOf } from '../../cluster/routing/routes.js';
import type { Call } from '../../contracts/call.js';
import type { Attributes } from '../../contracts/volume-manager.js';
import { toHawserError } from '../../errors.js';
import { conditionOf } from '../../ledger/hold.js';
import type { ClassParameters, HandleRequest, Usage, VolumeInfo } from '../api.js';
import type { Core } from '../core.js';
import { notFound } from '../volumes/catalog.js';
import { readSnapshotClass, resolveClass } from '../volumes/class-parameters.js';
import { looksLikeHandle } from '../volumes/handle.js';
import { firstUnusable } from '../volumes/usage.js';
import { checkFailover } from './failover-check.js';

// The operations that only read.

export async function getVolume(
  { catalog, inventory, ledger }: Core,
  { handle }: HandleRequest,
  call: Call,
): Promise<VolumeInfo> {
  const owned = await catalog.volume(handle, call);
  const [problemOf, hold] = await Promise.all([inventory.problems(call, 0), ledger.get(owned.key, call)]);
  return {
    ...catalog.describe(owned, conditionOf(hold, owned.metadata.limits) ?? problemOf(owned.volume.pool)),
    key: owned.key,
  };
}

export async function listVolumes(core: Core, page: Page, call: Call): Promise<VolumeInfo[]> {
  const { backend, catalog, inventory, ledger, machine } = core;
  const [volumes, problemOf] = await Promise.all([
    pageOf(catalog.volumePages, page, () => catalog.volumes(call, page.name)),
    inventory.problems(call, 0),
  ]);
  const holds =
    page.name === undefined
      ? await ledger.list(backend.scope === 'node' ? { node: machine.node } : undefined, call)
      : await Promise.all(volumes.map(({ key }) => ledger.get(key, call)));
  const byKey = new Map(holds.map((hold) => [hold?.key, hold]));
  return volumes.map((owned) =>
    catalog.describe(owned, conditionOf(byKey.get(owned.key), owned.metadata.limits) ?? problemOf(owned.volume.pool)),
  );
}

export function recordedVolume({ node, volume }: Placement): VolumeInfo | undefined {
  return volume && { ...volume, problem: `Node ${node} is silent, so the volume is shown as it was made.` };
}

interface ValidateRequest extends HandleRequest {
  readonly usages: readonly Usage[];
  readonly attributes?: Attributes;
}

interface Validation {
  refusal?: string;
}

export async function validateVolume({ catalog }: Core, request: ValidateRequest, call: Call): Promise<Validation> {
  const { volume } = await catalog.locate(request.handle, request.attributes, call);
  return { refusal: firstUnusable(volume, request.usages) };
}

export interface ClassRequest {
  readonly kind: 'volume' | 'snapshot';
  readonly parameters?: ClassParameters;
  readonly driver?: string;
}

export async function validateClass(
  core: Core,
  { kind, parameters = {}, driver }: ClassRequest,
  call: Call,
): Promise<void> {
  const { backend, catalog, keys } = core;
  if (driver !== undefined) catalog.foreign.requireKnown(driver);
  if (kind === 'snapshot') {
    catalog.ability('snapshots', 'take snapshots');
    readSnapshotClass(parameters, backend.snapshotParameters);
    return;
  }
  const { encryption: { provider } = {}, ...wanted } = resolveClass(backend, parameters);
  if (wanted.failover === 'auto') await checkFailover(core, wanted.parameters, call);
  // Asking for a key that no volume has shows whether its provider answers.
  if (provider !== undefined) await keys.read({ provider, id: '0'.repeat(32) }, call);
}

export async function routeValidateVolume(
  { call, core, membership, owners, rpc, send }: Routing<ValidateRequest, Validation>,
  request: ValidateRequest,
): Promise<Validation> {
  const { handle } = request;
  if (looksLikeHandle(handle) || !core.backend.statics)
    return owners.run(handle, 'volume', rpc, (node) => send(node, request));
  // A static volume's name does not tell its node. It does not exist only if every node says so.
  await membership.catchUp(call.signal);
  const outcomes = await Promise.allSettled(membership.members().map(({ node }) => send(node, request)));
  const [answer] = outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? outcome.value : []));
  if (answer) return answer;
  const errors = outcomes.flatMap((outcome) => (outcome.status === 'rejected' ? toHawserError(outcome.reason) : []));
  throw errors.find(({ code }) => code !== 'NotFound') ?? notFound('Volume', handle);
}
