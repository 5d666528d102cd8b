// Stand-ins for the snapshot API and its controller, as far as a driver can tell. `long/standard` runs the real ones.
import type { KubeLab } from './labs.js';
import { standInCrd } from './stand-in-crd.js';

const GROUP = 'snapshot.storage.k8s.io';
const NOTE = 'snapshot.storage.kubernetes.io';

export const SNAPSHOT_CRDS = [
  ['VolumeSnapshot', 'volumesnapshots', 'Namespaced'],
  ['VolumeSnapshotContent', 'volumesnapshotcontents', 'Cluster'],
  ['VolumeSnapshotClass', 'volumesnapshotclasses', 'Cluster'],
  ['VolumeGroupSnapshotContent', 'volumegroupsnapshotcontents', 'Cluster', `group${GROUP}`, 'v1beta2'],
  ['VolumeGroupSnapshotClass', 'volumegroupsnapshotclasses', 'Cluster', `group${GROUP}`, 'v1beta2'],
].map(([kind, plural, scope, group = GROUP, version = 'v1']) =>
  standInCrd({ kind, plural, scope, group, version, status: kind.endsWith('Content') }),
);

export async function requestSnapshot(kube: KubeLab, name: string, { driver, volumeHandle }, annotations = {}) {
  const apiVersion = `${GROUP}/v1`;
  const status = { boundVolumeSnapshotContentName: name, readyToUse: true };
  await kube.apply({ apiVersion, kind: 'VolumeSnapshot', metadata: { name }, status });
  const { uid } = (await kube.get('volumesnapshot', name)).metadata;
  await kube.apply({
    apiVersion,
    kind: 'VolumeSnapshotContent',
    metadata: { name, annotations, finalizers: [`${NOTE}/volumesnapshotcontent-bound-protection`] },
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

/** Waits for the group, and then makes a VolumeSnapshot of each member, which has the name that `volumes` gives it. */
export async function takeGroupSnapshot(
  kube: KubeLab,
  name: string,
  volumes: Record<string, { driver; volumeHandle }>,
) {
  const apiVersion = `group${GROUP}/v1beta2`;
  const sources = Object.values(volumes);
  const policy = { driver: sources[0].driver, deletionPolicy: 'Delete' };
  const spec = {
    ...policy,
    source: { volumeHandles: sources.map(({ volumeHandle }) => volumeHandle) },
    volumeGroupSnapshotClassName: name,
    volumeGroupSnapshotRef: { name, namespace: 'default', uid: name },
  };
  await kube.apply(
    { apiVersion, kind: 'VolumeGroupSnapshotClass', metadata: { name }, ...policy },
    { apiVersion, kind: 'VolumeGroupSnapshotContent', metadata: { name }, spec },
  );
  const content = `volumegroupsnapshotcontent/${name}`;
  await kube.kubectl('wait', '--for=jsonpath={.status.readyToUse}=true', content, '--timeout=60s');
  const { volumeGroupSnapshotHandle, volumeSnapshotInfoList } = (await kube.get(content)).status;
  for (const [member, source] of Object.entries(volumes)) {
    await requestSnapshot(kube, member, source, {
      [`group${GROUP}/volumeGroupSnapshotHandle`]: volumeGroupSnapshotHandle,
    });
    const info = volumeSnapshotInfoList.find(({ volumeHandle }) => volumeHandle === source.volumeHandle);
    const patch = JSON.stringify({ status: { ...info, volumeGroupSnapshotHandle } });
    await kube.kubectl('patch', 'volumesnapshotcontent', member, '--subresource=status', '--type=merge', '-p', patch);
  }
}

export async function deleteGroupSnapshot(kube: KubeLab, name: string, members: string[]) {
  const content = `volumegroupsnapshotcontent/${name}`;
  await Promise.all(members.map((member) => deleteSnapshot(kube, member)));
  await kube.kubectl('annotate', content, `group${NOTE}/volumegroupsnapshot-being-deleted=yes`);
  await kube.kubectl('delete', content, '--timeout=60s');
}
