import { jest } from '@jest/globals';
import { fakeCluster, fakeNodes } from '../../../test/fake-cluster.js';
import { CLAIMS, CLASSES, VOLUMES } from '../src/kinds.js';
import { IntentStore } from '../src/volumes/intent-store.js';
import { Provisioning } from '../src/volumes/provisioning.js';

export const { signal } = new AbortController();
export const DRIVER = 'csi.acme.example';
export const SELECTED = 'volume.kubernetes.io/selected-node';
export const PV = { name: 'pvc-u' };

/** The volume controllers' context on a fake cluster, which has a class and a claim that waits for a volume. */
export function setUp(reclaimPolicy = 'Delete') {
  const cluster = fakeCluster();
  const controller = {
    createVolume: jest.fn(async () => ({ handle: 'h', size: 20 * 2 ** 30, attributes: {}, recycle: true })),
    deleteVolume: jest.fn(async () => undefined),
    getVolume: jest.fn(async () => ({ size: 20 * 2 ** 30 })),
    validateVolume: jest.fn(async () => ({})),
    getSnapshot: jest.fn(async () => ({ handle: 's', size: 1, createdAt: '2026-01-01T00:00:00Z' })),
    listVolumes: jest.fn(async () => []),
    listSnapshots: jest.fn(async () => []),
    expandVolume: jest.fn(async ({ size }) => ({ size: size.required, onNode: true })),
    modifyVolume: jest.fn(async () => ({})),
    createSnapshot: jest.fn(async () => ({ handle: 's', size: 1, createdAt: '2026-01-01T00:00:00Z' })),
    deleteSnapshot: jest.fn(async () => undefined),
    createGroupSnapshot: jest.fn(),
    getGroupSnapshot: jest.fn(),
    deleteGroupSnapshot: jest.fn(async () => undefined),
    grant: jest.fn(async () => ({ lun: '7' })),
    withdraw: jest.fn(async () => undefined),
  };
  const engine = {
    name: 'acme',
    driverName: DRIVER,
    abilities: { snapshots: true },
    nodes: fakeNodes([{ name: 'n1', topology: { 'hawser.dev/node': 'n1' } }]),
  };
  const events = { record: jest.fn() };
  const context = {
    ...cluster,
    controller,
    engine,
    events,
    namespace: 'work',
    frontEnds: ['csi'],
    recycler: { image: 'i' },
  };
  const storageClass = cluster.put(CLASSES, { metadata: { name: 'c' }, provisioner: DRIVER, reclaimPolicy });
  const annotations = { 'volume.kubernetes.io/storage-provisioner': DRIVER, [SELECTED]: 'n1' };
  const claim = cluster.put(CLAIMS, {
    metadata: { name: 'data', namespace: 'app', uid: 'u', annotations },
    spec: { storageClassName: 'c', accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '20Gi' } } },
  });
  /** As a new leader would. */
  const provision = async (seen) => {
    const intents = new IntentStore(context);
    await intents.load(signal);
    await new Provisioning(context, intents, { get: () => storageClass }).provision(PV.name, seen, signal);
  };
  return { ...context, context, claim, storageClass, provision, volume: () => cluster.read(VOLUMES, PV) };
}
