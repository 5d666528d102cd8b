import backend from '@hawser/backend-ceph';
import { type Call, parseSettings } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { eventually } from '../../labs.js';
import { cancelledAfter, diesAt, dyingAfter, healthy, specOf } from '../../suites/ceph/calls.js';
import { type Harness, MIB } from '../../suites/ceph/harness.js';

// This back end's steps are calls into librados. The conformance kit kills there too, but mounts a volume in each round.

export function interruptionTests(harness: () => Harness) {
  it.each([
    ['RBD', { pool: 'rbd' }, 'rados -p rbd ls', 'rbd ls'],
    [
      'CephFS',
      { fsName: 'cephfs' },
      'ceph fs subvolume ls cephfs csi',
      'rados -p cephfs.cephfs.meta -N hawser listomapkeys hawser.volumes',
    ],
  ])('finishes each %s operation after a death at any call, and leaks nothing', async (kind, given, ...listings) => {
    const { leader, sh } = harness();
    const [volumes, snapshots, cloning] = [
      leader.resolve(backend.volumes),
      leader.resolve(backend.snapshots!),
      leader.resolve(backend.cloning!),
    ];
    const parameters = parseSettings(backend.parameters!, given, 'parameter');
    const spec = (name: string, size = 8 * MIB) => ({
      name,
      size,
      parameters,
      topology: [],
      labels: (id: string) => ({ own: Buffer.from(id).toString('hex') }),
    });
    const origin = await volumes.create(spec('killed-origin'), healthy());
    const refOf = (name: string) => origin.ref.replace('killed-origin', name);
    const names = async () =>
      (await Promise.all(listings.map(sh)))
        .join('\n')
        .split('\n')
        .filter((line) => /killed-|hawser-d|rbd_header/.test(line));
    const before = await names();

    const request = (name: string) => ({ name, parameters: {}, labels: () => ({ own: 'yes' }) });
    const source = await snapshots.createSnapshot(origin.ref, request('killed-source'), healthy());
    const makers: Record<string, (name: string, call: Call) => ReturnType<typeof volumes.create>> = {
      create: (name, call) => volumes.create(spec(name), call),
    };
    // The manager takes seconds over each copy of a subvolume, so those are left to long/ceph-kit.
    if (kind === 'RBD') {
      makers.clone = (name, call) => cloning.clone(origin.ref, spec(name, 16 * MIB), call);
      makers.restore = (name, call) => snapshots.restore(source.ref, spec(name, 16 * MIB), call);
      const mapped = parseSettings(backend.parameters!, { ...given, imageFeatures: 'exclusive-lock,object-map' }, '');
      makers.draft = (name, call) => volumes.create({ ...spec(name), parameters: mapped }, call);
    }
    for (const [operation, make] of Object.entries(makers)) {
      for (let point = 1, died = true; died; point++) {
        const name = `killed-${operation}-${point}`;
        died = await diesAt(point, (call) => make(name, call));
        const shown = await volumes.get(refOf(name), healthy());
        const volume = await make(name, healthy());
        expect(volume.labels).toEqual(spec(name).labels(volume.id));
        expect([undefined, volume]).toContainEqual(shown);
        expect(await volumes.get(volume.ref, healthy())).toEqual(volume);

        died = (await diesAt(point, (call) => volumes.delete(volume.ref, call))) || died;
        expect([undefined, volume]).toContainEqual(await volumes.get(volume.ref, healthy()));
        await volumes.delete(volume.ref, healthy());
        expect(await volumes.get(volume.ref, healthy())).toBeUndefined();
      }
    }
    for (let point = 1, died = true; died; point++) {
      const take = (call: Call) => snapshots.createSnapshot(origin.ref, request(`killed-snapshot-${point}`), call);
      died = await diesAt(point, take);
      const { ref, labels } = await take(healthy());
      expect(labels).toEqual({ own: 'yes' });
      died = (await diesAt(point, (call) => snapshots.deleteSnapshot(ref, call))) || died;
      await snapshots.deleteSnapshot(ref, healthy());
    }

    await snapshots.deleteSnapshot(source.ref, healthy());
    // A snapshot that was left behind would keep the origin.
    await volumes.delete(origin.ref, healthy());
    await eventually(async () => {
      expect(
        (await names()).filter(
          (name) => !before.includes(name) || name.includes('killed-') || name.includes(origin.id.split('/')[2]),
        ),
      ).toEqual([]);
    }, 60_000);
  });

  it('finishes publishing an RBD copy that is cancelled once it has its name', async () => {
    const { leader } = harness();
    const [volumes, cloning] = [leader.resolve(backend.volumes), leader.resolve(backend.cloning!)];
    const origin = await volumes.create(specOf('late-origin', { pool: 'rbd' }), healthy());
    const spec = specOf('late-copy', { pool: 'rbd' });
    await cloning.clone(origin.ref, spec, cancelledAfter(/writing .*rbd_directory/)).catch(() => undefined);
    const ref = origin.ref.replace('late-origin', 'late-copy');
    expect(await volumes.get(ref, healthy())).toMatchObject({ labels: { own: 'yes' } });
    for (const made of [ref, origin.ref]) await volumes.delete(made, healthy());
  });

  it('gives an image its journal only once it has its name, also after a death in between', async () => {
    const { leader, json } = harness();
    const volumes = leader.resolve(backend.volumes);
    const spec = specOf('journalled', { pool: 'rbd', imageFeatures: 'exclusive-lock,journaling' });
    await expect(volumes.create(spec, dyingAfter(/writing rbd\/rbd_id\.journalled/))).rejects.toThrow('killed');
    expect((await json('rbd info journalled')).features).not.toContain('journaling');
    const volume = await volumes.create(spec, healthy());
    expect([volume.shared, (await json('rbd info journalled')).features]).toEqual([
      false,
      expect.arrayContaining(['journaling']),
    ]);
    await volumes.delete(volume.ref, healthy());
  });

  it('discards a CephFS copy that is cancelled, with its temporary snapshot', async () => {
    const { leader, sh } = harness();
    const [volumes, cloning] = [leader.resolve(backend.volumes), leader.resolve(backend.cloning!)];
    const origin = await volumes.create(specOf('dropped-origin', { fsName: 'cephfs' }), healthy());
    const spec = specOf('dropped-copy', { fsName: 'cephfs' });
    await expect(cloning.clone(origin.ref, spec, cancelledAfter(/snapshot clone/))).rejects.toThrow('cancelled');
    await volumes.delete(origin.ref, healthy());
    expect(await sh('ceph fs subvolume ls cephfs csi')).not.toContain('dropped-');
  });
}
