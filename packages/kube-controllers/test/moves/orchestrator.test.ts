import { PermissionDenied, Unavailable } from '@hawser/sdk';
import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { ATTACHMENTS, CLAIMS, CONFIG_MAPS, PODS, VOLUMES } from '../../src/kinds.js';
import { NODES, SELECTED, affinity, crashAt, handleOf, inApp, setUp, signal } from './rig.js';

const required = (rule) => ({ requiredDuringSchedulingIgnoredDuringExecution: rule });
const apart = [{ topologyKey: 'kubernetes.io/hostname', labelSelector: { matchLabels: { app: 'db' } } }];

describe('the check', () => {
  const taints = [{ key: 'gpu', value: 'yes', effect: 'NoSchedule' }];
  it.each([
    ['has no controller', { metadata: { ownerReferences: [] } }, {}],
    ['spec.nodeName', { metadata: { managedFields: [{ fieldsV1: { 'f:spec': { 'f:nodeName': {} } } }] } }, {}],
    ['is cordoned', {}, { unschedulable: true }],
    ['nodeSelector', { spec: { nodeSelector: { disk: 'ssd' } } }, {}],
    ['node affinity', { spec: { affinity: { nodeAffinity: required(affinity('a').required) } } }, {}],
    ['the taint gpu', { spec: { tolerations: [{ key: 'gpu', value: 'no' }] } }, { taints }],
    ['from the pod twin', { spec: { affinity: { podAntiAffinity: required(apart) } } }, {}],
    ['also uses the claim log', { claims: ['data', 'log'] }, {}],
    ['which Hawser cannot move', { claims: ['data', 'foreign'] }, {}],
  ])('refuses with "%s"', async (message, pod, spec) => {
    const { orchestrator, arrived, addPod, addClaim, change } = setUp();
    addClaim('log');
    addClaim('foreign', { csi: { driver: 'other', volumeHandle: 'x' } });
    addPod('twin', { claims: [], metadata: { labels: { app: 'db' } }, spec: { nodeName: 'b' } });
    addPod('db', pod);
    change(NODES, { name: 'b' }, { spec });
    await expect(orchestrator.check(arrived, 'b', signal)).rejects.toThrow(message);
  });

  it('refuses an ephemeral volume', async () => {
    const { orchestrator, arrived, addPod, change } = setUp();
    change(CLAIMS, inApp('data'), { metadata: { ownerReferences: [{ uid: addPod('db').metadata.uid }] } });
    await expect(orchestrator.check(arrived, 'b', signal)).rejects.toThrow('ephemeral');
  });

  it('passes a pod that fits, whatever its budget says now, unless it may not be evicted at all', async () => {
    const { orchestrator, arrived, addPod, change, client } = setUp();
    change(NODES, { name: 'b' }, { spec: { taints } });
    addPod('db', { spec: { tolerations: [{ operator: 'Exists' }] } });
    addPod('ended', { phase: 'Succeeded', metadata: { ownerReferences: [] } });
    client.evict.mockRejectedValueOnce(new Unavailable('Budget.')).mockRejectedValueOnce(new PermissionDenied('No.'));
    await orchestrator.check(arrived, 'b', signal);
    await expect(orchestrator.check(arrived, 'b', signal)).rejects.toThrow("with the chart's");
    expect(client.evict.mock.calls.map((call) => call[2])).toEqual([{ dryRun: true }, { dryRun: true }]);
  });
});

describe('stopping', () => {
  it('evicts the pods that have the volume, and none that only waits', async () => {
    const { orchestrator, addPod, mounted, client } = setUp();
    addPod('running');
    addPod('waiting', { phase: 'Pending' });
    mounted.push(addPod('initialising', { phase: 'Pending' }).metadata.uid);
    addPod('ending', { metadata: { deletionTimestamp: 'now' } });
    addPod('stranger', { claims: [] });
    client.evict.mockRejectedValueOnce(new Unavailable('Budget.'));
    await expect(orchestrator.stopUsers(handleOf('data'), signal)).rejects.toThrow('Budget.');
    expect(client.evict.mock.calls.map(([{ name }]) => name)).toEqual(['running', 'initialising']);
  });

  it('evicts no pod without a controller that came after the check, and none of a later claim of that name', async () => {
    const { orchestrator, addPod, change, client } = setUp();
    addPod('bare', { metadata: { ownerReferences: [] } });
    await expect(orchestrator.stopUsers(handleOf('data'), signal)).rejects.toThrow('no controller');
    addPod('db');
    change(CLAIMS, inApp('data'), { metadata: { uid: 'later' } });
    await orchestrator.stopUsers(handleOf('data'), signal);
    expect(client.evict).not.toHaveBeenCalled();
  });
});

describe('following', () => {
  beforeEach(() => void jest.useFakeTimers());
  afterEach(() => void jest.useRealTimers());

  const STEPS = [1, 2, 3, 4, 5, 6, 7, 8, 9];
  function withPod() {
    const rig = setUp();
    rig.addPod('db', { phase: 'Pending' });
    const spec = { nodeName: 'a', source: { persistentVolumeName: 'pv-data' } };
    rig.put(ATTACHMENTS, { metadata: { name: 'old' }, spec });
    const follow = async (volume = rig.arrived) => {
      await Promise.all([rig.orchestrator.follow(volume, signal), jest.runAllTimersAsync()]);
    };
    return { ...rig, follow, volume: () => rig.read(VOLUMES, rig.old.metadata) };
  }
  const lasting = ({ metadata: { name, labels, annotations, finalizers, deletionTimestamp }, spec }) => ({
    ...{ name, labels, annotations, finalizers, deletionTimestamp },
    ...{ ...spec, nodeAffinity: undefined },
  });

  it('takes as many writes as these tests interrupt, and leaves the new PV alone when it is repeated', async () => {
    const { follow, faults, volume } = withPod();
    await follow();
    expect(faults.writes).toBe(STEPS.length);
    const first = volume();
    await follow();
    expect(volume()).toBe(first);
  });

  it.each(STEPS)('is finished by a repeat after a crash at write %i', async (step) => {
    const { follow, faults, volume, old, read, all } = withPod();
    faults.afterWrite = crashAt(step);
    await expect(follow()).rejects.toThrow('Crashed.');
    expect(volume()?.status.phase).not.toBe('Released');
    await follow();
    expect([lasting(volume()), volume().spec.nodeAffinity]).toEqual([lasting(old), affinity('b')]);
    const claim = read(CLAIMS, inApp('data'));
    expect(claim).toMatchObject({ metadata: { annotations: { [SELECTED]: 'b' } }, status: { phase: 'Bound' } });
    expect([CONFIG_MAPS, PODS, ATTACHMENTS].flatMap(all)).toEqual([]);
  });

  it.each(STEPS)('leaves a PV for its reclaim policy if the claim is deleted at write %i', async (step) => {
    const { follow, faults, volume, old, client, all } = withPod();
    faults.afterWrite = (count) => count === step && client.delete(CLAIMS, inApp('data'));
    await follow();
    expect([lasting(volume()), volume().status.phase, all(CONFIG_MAPS)]).toEqual([lasting(old), 'Released', []]);
  });

  it.each([1, 2, 3])('keeps a policy that is changed to Retain at write %i', async (step) => {
    const { follow, faults, volume, change, old } = withPod();
    const spec = { persistentVolumeReclaimPolicy: 'Retain' };
    faults.afterWrite = (count) => count === step && change(VOLUMES, old.metadata, { spec });
    await follow();
    expect(volume().spec).toMatchObject({ ...spec, nodeAffinity: affinity('b') });
  });

  it('keeps an expansion open that kubelet has not finished', async () => {
    const { follow, volume, change, old } = withPod();
    change(VOLUMES, old.metadata, { spec: { capacity: { storage: '2Gi' } } });
    await follow();
    expect(volume().metadata.annotations['volume.alpha.kubernetes.io/pre-resize-capacity']).toBe('1Gi');
  });

  it('names the host in a Flex PV, and changes one in place where Kubernetes lets it', async () => {
    const { follow, addClaim, arrived, read, change } = withPod();
    const { metadata } = addClaim('flex', { flexVolume: { options: { volumeId: handleOf('flex') } } });
    change(VOLUMES, metadata, { spec: { nodeAffinity: null } });
    await follow({ ...arrived, handle: handleOf('flex') });
    const nodeAffinity = affinity('b.example', 'kubernetes.io/hostname');
    expect(read(VOLUMES, metadata)).toMatchObject({ metadata: { uid: metadata.uid }, spec: { nodeAffinity } });
  });

  it('does nothing for a volume that has no PV', async () => {
    const { follow, orchestrator, arrived, faults, client } = withPod();
    const volume = { ...arrived, handle: handleOf('none') };
    await orchestrator.check(volume, 'elsewhere', signal);
    await orchestrator.stopUsers(volume.handle, signal);
    await follow(volume);
    expect([faults.writes, client.evict.mock.calls]).toEqual([0, []]);
  });
});
