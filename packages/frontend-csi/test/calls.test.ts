import local from '@hawser/backend-local';
import { type Call, HawserError, defineBackend } from '@hawser/sdk';
import { sleep } from '@hawser/sdk/util';
import { describe, expect, it, jest } from '@jest/globals';
import { ControllerRpc, Mode, NodeRpc, connect } from '../src/client/index.js';
import { PluginCapability_Service_Type as PluginService } from '../src/generated/csi/v1/identity.js';
import { serveCsi } from '../src/index.js';
import { MOUNT, onCleanup, outcome, startCsi } from './harness.js';

const GROUP_SERVICE = { service: { type: PluginService.GROUP_CONTROLLER_SERVICE } };

describe('what is advertised', () => {
  it('follows the abilities of the back end', async () => {
    const backend = defineBackend({ ...local, snapshots: undefined, cloning: undefined, expansion: undefined });
    const { controller, create, groupController, identity, node } = await startCsi({ backend });
    const capabilities = (await controller.controllerGetCapabilities()).capabilities.map(({ rpc }) => rpc?.type);
    expect(capabilities).toContain(ControllerRpc.CREATE_DELETE_VOLUME);
    for (const missing of ['CREATE_DELETE_SNAPSHOT', 'CLONE_VOLUME', 'EXPAND_VOLUME'] as const) {
      expect(capabilities).not.toContain(ControllerRpc[missing]);
    }
    expect((await node.nodeGetCapabilities()).capabilities).not.toContainEqual({
      rpc: { type: NodeRpc.EXPAND_VOLUME },
    });
    expect(await outcome(controller.listSnapshots())).toMatch(/^UNIMPLEMENTED/);
    expect(await outcome(groupController.groupControllerGetCapabilities())).toMatch(/^UNIMPLEMENTED/);
    expect((await identity.getPluginCapabilities()).capabilities).not.toContainEqual(GROUP_SERVICE);
    const volumeContentSource = { volume: { volumeId: await create('origin') } };
    expect(await outcome(create('copy', { volumeContentSource }))).toMatch(/^INVALID_ARGUMENT: .*cannot clone/);
  });

  it('follows the role', async () => {
    const [controllerOnly, nodeOnly] = [await startCsi({ role: 'controller' }), await startCsi({ role: 'node' })];
    expect(await outcome(controllerOnly.node.nodeGetInfo())).toMatch(/^UNIMPLEMENTED/);
    expect(await outcome(nodeOnly.create('data'))).toMatch(/^UNIMPLEMENTED/);
    expect(await outcome(nodeOnly.groupController.groupControllerGetCapabilities())).toMatch(/^UNIMPLEMENTED/);
    expect((await nodeOnly.identity.getPluginCapabilities()).capabilities).toContainEqual(GROUP_SERVICE);
    expect(await outcome(nodeOnly.admin.listVolumes())).toMatch(/Use the endpoint of a controller/);
    expect((await controllerOnly.admin.describe()).kubelet).toBeUndefined();
    expect(await controllerOnly.identity.getPluginCapabilities()).toEqual(
      await nodeOnly.identity.getPluginCapabilities(),
    );
  });
});

describe('bad input', () => {
  it('refuses a wrong request with its status and its cause, and makes nothing', async () => {
    const { controller, create } = await startCsi();
    const cases: [object, RegExp][] = [
      [{ name: '' }, /^INVALID_ARGUMENT: The field name is required/],
      [{ volumeCapabilities: [] }, /^INVALID_ARGUMENT: .*volume_capabilities/],
      [{ volumeCapabilities: [{ mount: {} }] }, /^INVALID_ARGUMENT: .*access modes/],
      [{ volumeCapabilities: [{ mount: {}, accessMode: { mode: 99 } }] }, /^INVALID_ARGUMENT: .*access modes/],
      [{ volumeCapabilities: [{ accessMode: MOUNT.accessMode }] }, /^INVALID_ARGUMENT: .*block or mount/],
      [{ parameters: { typ: 'image' } }, /^INVALID_ARGUMENT: .*"typ".*"type"/],
      [{ mutableParameters: { iops: '1' } }, /^INVALID_ARGUMENT: .*"iops"/],
      [{ volumeContentSource: {} }, /^INVALID_ARGUMENT: .*volume_content_source/],
      [{ volumeContentSource: { snapshot: { snapshotId: 'theirs' } } }, /^NOT_FOUND/],
      [{ capacityRange: { requiredBytes: '-1' } }, /^INVALID_ARGUMENT: .*negative/],
      [{ capacityRange: { requiredBytes: '9223372036854775807' } }, /^OUT_OF_RANGE: .*limit/],
      [{ capacityRange: { requiredBytes: '2097152', limitBytes: '1048576' } }, /^OUT_OF_RANGE/],
      [{ accessibilityRequirements: { requisite: [{ segments: { 'hawser.dev/node': 'there' } }] } }, /^RESOURCE_EXH/],
    ];
    for (const [request, expected] of cases) expect(await outcome(create('data', request))).toMatch(expected);
    expect((await controller.listVolumes()).entries).toEqual([]);
  });

  it('takes the largest int64 as a limit', async () => {
    const { create } = await startCsi();
    const capacityRange = { requiredBytes: '1048576', limitBytes: '9223372036854775807' };
    expect(await outcome(create('data', { capacityRange }))).toBe('OK');
  });

  it.each(['theirs', '../../etc', 'hv1:other::data', 'é'.repeat(50_000)].map((id) => [id.slice(0, 20), id]))(
    'answers OK to deleting the foreign handle %s, and NOT_FOUND elsewhere',
    async (_, volumeId) => {
      // For kubelet, a path that is not on a shared mount would be refused first.
      const { controller, create, groupController, node, dir } = await startCsi({}, { forKubelet: false });
      await create('data');
      expect(await outcome(controller.deleteVolume({ volumeId }))).toBe('OK');
      expect(await outcome(controller.deleteSnapshot({ snapshotId: volumeId }))).toBe('OK');
      expect(await outcome(groupController.deleteVolumeGroupSnapshot({ groupSnapshotId: volumeId }))).toBe('OK');
      expect((await controller.listVolumes()).entries).toHaveLength(1);
      const calls = [
        controller.controllerGetVolume({ volumeId }),
        controller.controllerExpandVolume({ volumeId, capacityRange: { requiredBytes: '1' } }),
        controller.controllerModifyVolume({ volumeId, mutableParameters: { maxReadIops: '100' } }),
        controller.getSnapshot({ snapshotId: volumeId }),
        groupController.getVolumeGroupSnapshot({ groupSnapshotId: volumeId }),
        groupController.createVolumeGroupSnapshot({ name: 'group', sourceVolumeIds: [volumeId] }),
        node.nodeStageVolume({ volumeId, stagingTargetPath: `${dir}/staging`, volumeCapability: MOUNT }),
        node.nodeGetVolumeStats({ volumeId, volumePath: dir }),
      ];
      for (const result of await Promise.all(calls.map(outcome))) expect(result).toMatch(/^NOT_FOUND/);
    },
  );
});

it('pages without skipping, though the last volume of a page is deleted', async () => {
  const { controller, create } = await startCsi();
  const handles = await Promise.all(['a', 'b', 'c'].map((name) => create(name)));
  const first = await controller.listVolumes({ maxEntries: 2 });
  await controller.deleteVolume({ volumeId: handles[1] });
  const second = await controller.listVolumes({ maxEntries: 1, startingToken: first.nextToken });
  expect([...first.entries, ...second.entries].map(({ volume }) => volume?.volumeId)).toEqual(handles);
  expect(second.nextToken).toBe('');
  expect(await outcome(controller.listVolumes({ startingToken: '2' }))).toMatch(/^ABORTED/);
});

it("reports the capacity to Kubernetes's provisioner, which names no access mode", async () => {
  const { controller } = await startCsi();
  const { availableCapacity } = await controller.getCapacity({ volumeCapabilities: [{ mount: {}, accessMode: {} }] });
  expect(availableCapacity).toBeGreaterThan(0);
});

it("hands the engine the pod, the mode and the grant's attributes, and not the service account's tokens", async () => {
  const { engine, node } = await startCsi();
  const publish = jest.spyOn(engine.mounts!, 'publish').mockResolvedValue();
  const request = {
    volumeId: 'v',
    targetPath: '/target',
    readonly: true,
    volumeCapability: { block: {}, accessMode: { mode: Mode.MULTI_NODE_SINGLE_WRITER } },
    volumeContext: {
      pool: 'fast',
      'csi.storage.k8s.io/pod.uid': 'u',
      'csi.storage.k8s.io/pod.name': 'web',
      'csi.storage.k8s.io/pod.namespace': 'shop',
      'csi.storage.k8s.io/serviceAccount.tokens': 'hidden',
    },
    publishContext: { lun: '3' },
    secrets: { key: 'k' },
  };
  expect(await outcome(node.nodePublishVolume(request))).toMatch(/^FAILED_PRECONDITION: .*staging_target_path/);
  await node.nodePublishVolume({ ...request, stagingTargetPath: '/staging' });
  expect(publish.mock.calls).toEqual([
    [
      {
        handle: 'v',
        path: '/target',
        stagingPath: '/staging',
        restage: true,
        external: true,
        readOnly: true,
        usage: { mode: 'ReadManyWriteOnce', block: true },
        attributes: { pool: 'fast', lun: '3' },
        pod: { uid: 'u', name: 'web', namespace: 'shop' },
      },
      expect.objectContaining({ secrets: { key: 'k' } }),
    ],
  ]);
});

it("has the engine check that the caller would see a mount, only if it was given kubelet's folder", async () => {
  const { dir, engine, node } = await startCsi();
  const stage = jest.spyOn(engine.mounts!, 'stage').mockResolvedValue();
  const endpoint = `${dir}/plain.sock`;
  onCleanup((await serveCsi(engine, { endpoint })).stop);
  const plain = connect(endpoint);
  onCleanup(plain.close);
  const request = { volumeId: 'v', stagingTargetPath: '/staging', volumeCapability: MOUNT };
  await node.nodeStageVolume(request);
  await plain.node.nodeStageVolume(request);
  expect(stage.mock.calls.map(([{ external }]) => external)).toEqual([true, false]);
});

it('gives no inodes where the engine has none, and passes a problem on as the condition', async () => {
  const { engine, node } = await startCsi();
  const bytes = { total: 8, used: 3, available: 5 };
  jest.spyOn(engine.mounts!, 'stats').mockResolvedValue({ bytes, problem: 'The helper has ended.' });
  expect(await node.nodeGetVolumeStats({ volumeId: 'v', volumePath: '/target' })).toMatchObject({
    usage: [bytes],
    volumeCondition: { abnormal: true, message: 'The helper has ended.' },
  });
});

it('fails the probe while the state cannot be written, but not for a dead volume', async () => {
  const { engine, identity } = await startCsi();
  const health = jest.spyOn(engine, 'health');
  health.mockReturnValue({ tasks: [], volumes: [{ handle: 'v', problem: 'Dead.' }] });
  expect(await identity.probe()).toEqual({ ready: true });
  health.mockReturnValue({ tasks: [], volumes: [], state: 'The disk is read-only.' });
  expect(await identity.probe()).toEqual({ ready: false });
});

describe('a back end that fails', () => {
  const withGrant = (grant: (call: Call) => Promise<unknown>) => {
    class Grants {
      grant = (_ref: string, _node: string, call: Call) => grant(call).then(() => ({}));
      withdraw = async () => undefined;
    }
    return startCsi({ backend: defineBackend({ ...local, grants: Grants }) });
  };
  const publishRequest = { nodeId: 'here', volumeCapability: MOUNT };

  it('names the stuck step before the deadline passes', async () => {
    const { controller, create } = await withGrant((call) =>
      call.step('masking the LUN', () => sleep(60_000, call.signal)),
    );
    const call = controller.controllerPublishVolume(
      { ...publishRequest, volumeId: await create('data') },
      { timeoutMs: 2500 },
    );
    expect(await outcome(call)).toMatch(/^DEADLINE_EXCEEDED: .*masking the LUN/);
  });

  it.each([
    ['FAILED_PRECONDITION: Held.', new HawserError('InUse', 'Held.')],
    ['UNAVAILABLE: Down.', new HawserError('Unavailable', 'Down.')],
    ['PERMISSION_DENIED: No.', new HawserError('PermissionDenied', 'No.')],
    ['INVALID_ARGUMENT: Not this one.', new HawserError('Unsupported', 'Not this one.')],
    ['RESOURCE_EXHAUSTED: Full.', Object.assign(new Error('Full.'), { code: 'ENOSPC' })],
    ["INTERNAL: The local back end's grant() failed: A bug.", new TypeError('A bug.')],
  ])('answers %s', async (expected, error) => {
    const { controller, create } = await withGrant(() => Promise.reject(error));
    expect(
      await outcome(controller.controllerPublishVolume({ ...publishRequest, volumeId: await create('data') })),
    ).toBe(expected);
  });
});
