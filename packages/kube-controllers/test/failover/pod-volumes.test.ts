import { expect, it } from '@jest/globals';
import { volumesOf } from '../../src/failover/pod-volumes.js';

const bound = (volumeName) => ({ spec: { volumeName } });
const OBJECTS = {
  'persistentvolumeclaims/csi': bound('csi'),
  'persistentvolumeclaims/db-scratch': bound('flex'),
  'persistentvolumeclaims/zfs': bound('zfs'),
  'persistentvolumeclaims/ebs': bound('ebs'),
  'persistentvolumes/csi': {
    spec: { csi: { driver: 'ceph.hawser.dev', volumeHandle: 'one', volumeAttributes: { Failover: 'Auto' } } },
  },
  'persistentvolumes/flex': {
    spec: { flexVolume: { driver: 'hawser.dev/ceph', options: { volumeId: 'two', failover: 'auto' } } },
  },
  'persistentvolumes/zfs': {
    spec: { storageClassName: 'safe', csi: { driver: 'zfs.hawser.dev', volumeHandle: 'three' } },
  },
  'persistentvolumes/ebs': {
    spec: { storageClassName: 'safe', csi: { driver: 'ebs.csi.aws.com', volumeHandle: 'four' } },
  },
  'storageclasses/safe': { parameters: { failover: 'auto' } },
};

it("tells whose each of a pod's lasting volumes is, and whether it opted in", async () => {
  const client = { get: async ({ plural }, { name }) => OBJECTS[`${plural}/${name}`] };
  const volumes = [
    ...['csi', 'zfs', 'ebs', 'missing'].map((name) => ({ name, persistentVolumeClaim: { claimName: name } })),
    { name: 'scratch', ephemeral: {} },
    { name: 'token', projected: {} },
    { name: 'tmp', emptyDir: {} },
    { name: 'vault', csi: { driver: 'secrets-store.csi.k8s.io', readOnly: true } },
    { name: 'zoneinfo', hostPath: {} },
    { name: 'logs', hostPath: {} },
    { name: 'share', nfs: {} },
  ];
  const containers = [{ volumeMounts: [{ name: 'zoneinfo', readOnly: true }, { name: 'logs' }] }];
  const foreign = (name) => ({ name, driver: 'foreign', auto: false });
  expect(
    await volumesOf(
      client,
      { name: 'ceph', driverName: 'ceph.hawser.dev' },
      { metadata: { name: 'db' }, spec: { volumes, containers } },
    ),
  ).toEqual([
    { name: 'csi', driver: 'own', handle: 'one', auto: true },
    { name: 'zfs', driver: 'sibling', handle: 'three', auto: false },
    foreign('ebs'),
    foreign('missing'),
    { name: 'scratch', driver: 'own', handle: 'two', auto: true },
    foreign('logs'),
    foreign('share'),
  ]);
});

it.each([
  ['csi.acme.example', 'hv1:acme::7', 'own'],
  ['csi.acme.example', 'static-lun', 'own'],
  ['acme.hawser.dev', 'hv1:acme::7', 'sibling'],
  ['csi.other.example', 'hv1:other::7', 'sibling'],
  ['csi.other.example', 'static-lun', 'foreign'],
])(
  'takes, with a driver name of its own, the volume of %s with the handle %s as %s',
  async (driver, volumeHandle, whose) => {
    const client = { get: async () => ({ spec: { volumeName: 'pv', csi: { driver, volumeHandle } } }) };
    const pod = { spec: { volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'data' } }] } };
    expect(await volumesOf(client, { name: 'acme', driverName: 'csi.acme.example' }, pod)).toMatchObject([
      { driver: whose },
    ]);
  },
);

it('takes no word of failover from the attributes of a volume that was taken over', async () => {
  const csi = { driver: 'old.example', volumeHandle: 'old-1', volumeAttributes: { failover: 'auto' } };
  const client = { get: async () => ({ spec: { volumeName: 'pv', csi } }) };
  const pod = { spec: { volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'data' } }] } };
  expect(await volumesOf(client, { name: 'acme', driverName: 'acme', takenOver: ['old.example'] }, pod)).toEqual([
    { name: 'data', driver: 'own', handle: 'old-1', auto: false, takenOver: true },
  ]);
});
