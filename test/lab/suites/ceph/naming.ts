import { expect, it } from '@jest/globals';
import { CAPS, addUser } from '../../ceph-users.js';
import { type Harness, RWO } from './harness.js';

export const claimOf = (name: string) => ({
  'csi.storage.k8s.io/pvc/name': name,
  'csi.storage.k8s.io/pvc/namespace': `of-${name}`,
});

export function namingTests(harness: () => Harness) {
  /** What Ceph's own tools show, for the volume that a PV's attributes name. */
  async function claimIn({ attributes: { pool, imageName, fsName, subvolumeName } }) {
    const all = await harness().json(
      fsName
        ? `ceph fs subvolume metadata ls ${fsName} ${subvolumeName} --group_name csi`
        : `rbd image-meta list ${pool}/${imageName}`,
    );
    return Object.fromEntries(Object.entries(all).filter(([key]) => !key.startsWith('hawser.')));
  }

  it.each([{ pool: 'rbd' }, { pool: 'rbd', imageFeatures: 'exclusive-lock,journaling' }, { fsName: 'cephfs' }])(
    "gives a volume and its copies their own claims, and never their origin's, with %j",
    async (parameters) => {
      const { create, controller } = harness();
      const origin = await create({ ...parameters, ...claimOf('first') });
      const snapshot = await controller.createSnapshot({ name: `of-${origin.name}`, volume: origin.handle });
      const volumes = await Promise.all([
        origin,
        create({ ...parameters, ...claimOf('second') }, { origin: { kind: 'volume', handle: origin.handle } }),
        create(parameters, { origin: { kind: 'snapshot', handle: snapshot.handle } }),
      ]);
      expect(await Promise.all(volumes.map(claimIn))).toEqual([claimOf('first'), claimOf('second'), {}]);
      await controller.deleteSnapshot(snapshot);
      for (const volume of volumes) await controller.deleteVolume(volume);
    },
  );

  it('makes a subvolume without its claim for a user who may not set metadata', async () => {
    const { lab, dir, create, controller, sh } = harness();
    const allowed = ['subvolumegroup create', 'subvolume create', 'subvolume info', 'subvolume resize'];
    const mgr = allowed.map((command) => `allow command "fs ${command}"`).join(', ');
    const { secrets } = await addUser(lab, 'plain', { ...CAPS.controller, mgr }, dir);
    const volume = await create({ fsName: 'cephfs', ...claimOf('first') }, {}, controller, { secrets });
    const { subvolumeName, subvolumePath } = volume.attributes;
    expect(await claimIn(volume)).toEqual({});
    expect(await sh(`ceph fs subvolume getpath cephfs ${subvolumeName} csi`)).toBe(subvolumePath);
    await controller.deleteVolume(volume);
  });

  it('mounts what the handle says, whatever the attributes name', async () => {
    const { create, controller, one, json } = harness();
    const [volume, other] = [await create(), await create()];
    const path = harness().path();
    await one.mount({ handle: volume.handle, attributes: other.attributes, path, usage: RWO });
    const statuses = await Promise.all([volume, other].map(({ name }) => json(`rbd status ${name}`)));
    await one.unmount({ path });
    expect(statuses.map(({ watchers }) => watchers.length)).toEqual([1, 0]);
    for (const each of [volume, other]) await controller.deleteVolume(each);
  });
}
