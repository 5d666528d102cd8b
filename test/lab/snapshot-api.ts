// Stand-ins for the snapshot API and its controller, as far as a driver can tell. `long/standard` runs the real ones.
import type { KubeLab } from './labs.js';

const GROUP = 'snapshot.storage.k8s.io';
const NOTE = 'snapshot.storage.kubernetes.io';

export const SNAPSHOT_CRDS = [
  ['VolumeSnapshot', 'volumesnapshots', 'Namespaced'],
  ['VolumeSnapshotContent', 'volumesnapshotcontents', 'Cluster'],
  ['VolumeSnapshotClass', 'volumesnapshotclasses', 'Cluster'],
  ['VolumeGroupSnapshotContent', 'volumegroupsnapshotcontents', 'Cluster', `group${GROUP}`, 'v1beta2'],
].map(([kind, plural, scope, group = GROUP, version = 'v1']) => ({
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: `${plural}.${group}`, annotations: { 'api-approved.kubernetes.io': 'unapproved, a stand-in' } },
  spec: {
    group,
    scope,
    names: { kind, plural },
    versions: [
      {
        name: version,
        served: true,
        storage: true,
        subresources: kind.endsWith('Content') ? { status: {} } : {},
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
}));

export async function requestSnapshot(kube: KubeLab, name: string, { driver, volumeHandle }) {
  const apiVersion = `${GROUP}/v1`;
  const status = { boundVolumeSnapshotContentName: name, readyToUse: true };
  await kube.apply({ apiVersion, kind: 'VolumeSnapshot', metadata: { name }, status });
  const { uid } = (await kube.get('volumesnapshot', name)).metadata;
  await kube.apply({
    apiVersion,
    kind: 'VolumeSnapshotContent',
    metadata: { name, finalizers: [`${NOTE}/volumesnapshotcontent-bound-protection`] },
    spec: {
      driver,
      deletionPolicy: 'Delete',
      source: { volumeHandle },
      volumeSnapshotRef: { name, namespace: 'default', uid },
    },
  });
}

export async function deleteSnapshot(kube: KubeLab, name: string) {
  await kube.kubectl('annotate', 'volumesnapshotcontent', name, `${NOTE}/volumesnapshot-being-deleted=yes`);
  await kube.kubectl('delete', 'volumesnapshotcontent,volumesnapshot', name, '--timeout=60s');
}
