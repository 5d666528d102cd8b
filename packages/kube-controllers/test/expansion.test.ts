import { NoSpace, PermissionDenied, Timeout } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { CLAIMS } from '../src/kinds.js';
import { isOwnProgress } from '../src/volumes/claims.js';
import { expand } from '../src/volumes/expansion.js';
import { bytesOf } from '../src/volumes/quantity.js';
import { sizeToGrowTo } from '../src/volumes/resize-status.js';
import { setUp, signal } from './volume-harness.js';

const GIB = 2 ** 30;
const gib = (size) => size && { storage: `${size}Gi` };

it.each([
  // The claim's capacity is 10. Then: its state, its request, what is allocated, the PV's size, and the size to grow to.
  [undefined, 10, undefined, 10, undefined],
  [undefined, 20, undefined, 10, 20],
  [undefined, 15, undefined, 20, 20],
  ['ControllerResizeInProgress', 15, 20, 10, 20],
  ['ControllerResizeInProgress', 30, 20, 10, 20],
  ['ControllerResizeInfeasible', 15, 20, 10, 15],
  ['ControllerResizeInfeasible', 15, 30, 20, 20],
  ['NodeResizePending', 15, 20, 20, undefined],
  ['NodeResizePending', 20, 20, 10, undefined],
  ['NodeResizePending', 30, 20, 20, 30],
  ['NodeResizeInProgress', 30, 20, 20, undefined],
  ['NodeResizeInfeasible', 15, 20, 20, 20],
  ['only a condition', 20, undefined, 20, undefined],
  ['only a condition', 30, 20, 30, 30],
  ['only a condition', 30, undefined, 20, 30],
])('%s, with %s asked, %s allocated and a PV of %s, grows to %s', (state, wanted, allocated, provided, expected) => {
  const progress =
    state === 'only a condition'
      ? { conditions: [{ type: 'FileSystemResizePending' }] }
      : { allocatedResourceStatuses: { storage: state } };
  const claim = {
    metadata: { uid: 'u' },
    spec: { resources: { requests: gib(wanted) } },
    status: { phase: 'Bound', capacity: gib(10), allocatedResources: gib(allocated), ...progress },
  };
  const volume = { spec: { claimRef: { uid: 'u' }, capacity: gib(provided) } };
  expect(sizeToGrowTo(claim, volume)).toBe(expected && expected * GIB);
});

/** A bound claim of 20Gi. `ask` changes its request, reconciles once, and gives the outcome. */
async function bound() {
  const rig = setUp();
  await rig.provision(rig.claim);
  const status = { phase: 'Bound', capacity: gib(20), conditions: [{ type: 'Other' }] };
  rig.change(CLAIMS, rig.claim.metadata, { status });
  const read = () => rig.read(CLAIMS, rig.claim.metadata);
  const ask = async (size) => {
    const claim = rig.change(CLAIMS, rig.claim.metadata, { spec: { resources: { requests: gib(size) } } });
    const error = await expand(rig.context, claim, rig.volume(), signal).catch((thrown) => thrown);
    const { allocatedResources, allocatedResourceStatuses, conditions } = read().status;
    const [allocated, state] = [bytesOf(allocatedResources) / GIB, allocatedResourceStatuses.storage];
    return { error, allocated, state, conditions: conditions.map(({ type }) => type).join() };
  };
  return { ...rig, read, ask };
}

it('grows once, leaves the rest to the node, and keeps the allocation when the request is lowered', async () => {
  const { ask, controller, volume } = await bound();
  const pending = { allocated: 30, state: 'NodeResizePending', conditions: 'Other,FileSystemResizePending' };
  expect([await ask(30), await ask(21)]).toEqual([pending, pending]);
  expect(controller.expandVolume).toHaveBeenCalledTimes(1);
  expect(bytesOf(volume().spec.capacity)).toBe(30 * GIB);
});

it('gives the PV the size that is allocated, though the volume was rounded up', async () => {
  const { ask, controller, volume } = await bound();
  controller.expandVolume.mockResolvedValue({ size: 32 * GIB, onNode: true });
  expect(await ask(30)).toMatchObject({ allocated: 30, state: 'NodeResizePending' });
  expect(bytesOf(volume().spec.capacity)).toBe(30 * GIB);
});

it("keeps kubelet's error while the same size is tried again", async () => {
  const { ask, change, claim } = await bound();
  await ask(30);
  const conditions = [{ type: 'NodeResizeError', message: 'No.' }];
  const allocatedResourceStatuses = { storage: 'NodeResizeInfeasible' };
  change(CLAIMS, claim.metadata, { status: { allocatedResourceStatuses, conditions } });
  expect((await ask(30)).conditions).toBe('FileSystemResizePending,NodeResizeError');
  expect((await ask(40)).conditions).toBe('FileSystemResizePending');
});

it('finishes by itself what needs no node', async () => {
  const { ask, controller, read } = await bound();
  controller.expandVolume.mockResolvedValue({ size: 30 * GIB, onNode: false });
  expect(await ask(30)).toEqual({ allocated: 30, conditions: 'Other' });
  expect(bytesOf(read().status.capacity)).toBe(30 * GIB);
  expect(read().metadata.annotations['volume.kubernetes.io/node-expansion-not-required']).toBe('true');
});

it('recovers with a lower request from a size that was refused', async () => {
  const { ask, controller } = await bound();
  const error = new NoSpace('Too large.');
  controller.expandVolume.mockRejectedValueOnce(error);
  const conditions = 'Other,Resizing,ControllerResizeError';
  expect(await ask(500)).toEqual({ error, allocated: 500, state: 'ControllerResizeInfeasible', conditions });
  expect(await ask(30)).toEqual({ allocated: 30, state: 'NodeResizePending', conditions: expect.any(String) });
});

it('gives no quota back that an unanswered attempt may have taken', async () => {
  const { ask, controller } = await bound();
  controller.expandVolume
    .mockRejectedValueOnce(new Timeout('Stuck.'))
    .mockRejectedValueOnce(new PermissionDenied('No.'));
  expect(await ask(500)).toMatchObject({ allocated: 500, state: 'ControllerResizeInProgress' });
  expect(await ask(30)).toMatchObject({ allocated: 500, state: 'ControllerResizeInfeasible' });
  controller.getVolume.mockResolvedValue({ size: 500 * GIB });
  expect(await ask(30)).toMatchObject({ allocated: 500, state: 'NodeResizePending' });
});

it('is retried at once for a new request, and not for its own report of a failure', async () => {
  const { ask, controller, read } = await bound();
  controller.expandVolume.mockRejectedValue(new NoSpace('Too large.'));
  const states = [];
  for (const size of [500, 500, 400]) states.push(await ask(size).then(read));
  expect([isOwnProgress(states[1], states[0]), isOwnProgress(states[2], states[1])]).toEqual([true, false]);
});
