import { WRITER } from './failover-history.js';

/** A volume, its claim, and a StatefulSet that writes to it. */
export function workload(name: string, handle: string, failover: string, flex: boolean) {
  const shared = { accessModes: ['ReadWriteOnce'], storageClassName: '' };
  const storage = { storage: '32Mi' };
  const source = flex
    ? { flexVolume: { driver: 'hawser.dev/ceph', options: { volumeId: handle, failover } } }
    : { csi: { driver: 'ceph.hawser.dev', volumeHandle: handle, volumeAttributes: { failover } } };
  const object = (kind, spec) => ({ apiVersion: 'v1', kind, metadata: { name }, spec });
  return [
    object('PersistentVolume', { ...shared, ...source, capacity: storage, claimRef: { namespace: 'default', name } }),
    object('PersistentVolumeClaim', { ...shared, volumeName: name, resources: { requests: storage } }),
    writerOf(name),
  ];
}

/** A StatefulSet that writes to the claim of its name. */
export function writerOf(name: string) {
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
  const spec = { selector: { matchLabels: { name } }, template };
  return { apiVersion: 'apps/v1', kind: 'StatefulSet', metadata: { name }, spec };
}
