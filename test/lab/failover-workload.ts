import { WRITER } from './failover-history.js';

/** A volume, its claim, and a StatefulSet that writes to it. */
export function workload(name: string, handle: string, failover: string, flex: boolean) {
  const shared = { accessModes: ['ReadWriteOnce'], storageClassName: '' };
  const storage = { storage: '32Mi' };
  const source = flex
    ? { flexVolume: { driver: 'hawser.dev/ceph', options: { volumeId: handle, failover } } }
    : { csi: { driver: 'ceph.hawser.dev', volumeHandle: handle, volumeAttributes: { failover } } };
  const writer = {
    name: 'writer',
    image: 'localhost/busybox:lab',
    command: ['sh', '-c', WRITER],
    env: [{ name: 'NODE', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }],
    volumeMounts: [{ name: 'data', mountPath: '/data' }],
  };
  const volumes = [{ name: 'data', persistentVolumeClaim: { claimName: name } }];
  const template = {
    metadata: { labels: { name } },
    spec: { terminationGracePeriodSeconds: 2, containers: [writer], volumes },
  };
  const object = (apiVersion, kind, spec) => ({ apiVersion, kind, metadata: { name }, spec });
  return [
    object('v1', 'PersistentVolume', {
      ...shared,
      ...source,
      capacity: storage,
      claimRef: { namespace: 'default', name },
    }),
    object('v1', 'PersistentVolumeClaim', { ...shared, volumeName: name, resources: { requests: storage } }),
    object('apps/v1', 'StatefulSet', { selector: { matchLabels: { name } }, template }),
  ];
}
