import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import backend from '@hawser/backend-ceph';
import { expect, it } from '@jest/globals';
import { healthy, specOf, stallingAt } from '../../suites/ceph/calls.js';
import { type Harness, MIB, RWO } from '../../suites/ceph/harness.js';
import { subvolumeOf, whileStopped } from '../../suites/ceph/manager.js';

const RECORDS = ['rados', '-p', 'cephfs.cephfs.meta', '-N', 'hawser'];

/** Runs Python with the mounted filesystem as `fs`, and `args` from `sys.argv[2]` on. */
function inCephfs({ lab }: Harness, script: string, ...args: string[]) {
  const program = `import cephfs, sys; fs = cephfs.LibCephFS(conffile=sys.argv[1]); fs.mount(); ${script}; fs.shutdown()`;
  return lab.run(['/usr/bin/python3', '-c', program, lab.configFile, ...args]);
}

export function managerTests(harness: () => Harness) {
  it('takes no silence for success, and serves RBD meanwhile', async () => {
    const { create, controller } = harness();
    const earlier = await create({ fsName: 'cephfs' });
    const stalled = (name: string, timeoutMs?: number) =>
      create({ fsName: 'cephfs' }, { name }, controller, { timeoutMs });
    await whileStopped(harness(), 'mgr', async () => {
      const outcomes = Promise.allSettled([
        stalled('unanswered'),
        controller.expandVolume({ handle: earlier.handle, size: { required: 64 * MIB } }),
      ]);
      await controller.deleteVolume(await create());
      const failure = { reason: { code: 'Unavailable', message: expect.stringContaining('gave no answer') } };
      expect(await outcomes).toMatchObject([failure, failure]);
      expect(await controller.getVolume(earlier)).toMatchObject({ size: 32 * MIB });
    });
    const made = await stalled('unanswered');
    expect(await subvolumeOf(harness(), 'unanswered')).toMatchObject({ bytes_quota: 32 * MIB });
    for (const volume of [made, earlier]) await controller.deleteVolume(volume);
  });

  it.each(['create', 'snapshot clone'])('starts anew after a manager died in `subvolume %s`', async (command) => {
    const { leader, lab, json, path } = harness();
    const [volumes, cloning] = [leader.resolve(backend.volumes), leader.resolve(backend.cloning!)];
    const source = await volumes.create(specOf('whole', { fsName: 'cephfs' }), healthy());
    const spec = specOf('half-made', { fsName: 'cephfs' });
    const make = (call) => (command === 'create' ? volumes.create(spec, call) : cloning.clone(source.ref, spec, call));
    const interrupted = stallingAt(command === 'create' ? /subvolume create/ : /clone status/, async () => {
      const file = path();
      await lab.run([...RECORDS, 'getomapval', 'hawser.volumes', 'half-made', file]);
      const { subvolume } = JSON.parse(readFileSync(file, 'utf8')).place;
      // The manager's first step, with none of the others.
      await inCephfs(harness(), 'fs.mkdirs(sys.argv[2], 0o777)', `/volumes/csi/${subvolume}/uuid`);
    });
    await expect(make(interrupted)).rejects.toMatchObject({ code: 'Unavailable' });
    const made = await make(healthy());
    expect((await subvolumeOf(harness(), 'half-made')).features).toContain('snapshot-retention');
    for (const { ref } of [made, source]) await volumes.delete(ref, healthy());
    expect(JSON.stringify(await json('ceph fs subvolume ls cephfs csi'))).not.toMatch(/half-made|whole/);
  });

  it('starts anew after a manager died before it had queued a copy', async () => {
    const { leader, lab, json, path } = harness();
    const [volumes, cloning] = [leader.resolve(backend.volumes), leader.resolve(backend.cloning!)];
    const source = await volumes.create(specOf('original', { fsName: 'cephfs' }), healthy());
    const spec = specOf('unqueued', { fsName: 'cephfs' });
    let lost = '';
    const interrupted = stallingAt(/clone status/, async () => {
      const file = path();
      await lab.run([...RECORDS, 'getomapval', 'hawser.volumes', 'unqueued', file]);
      lost = `/volumes/csi/${JSON.parse(readFileSync(file, 'utf8')).place.subvolume}`;
      const { subvolume } = await subvolumeOf(harness(), 'original');
      // What the manager has written by then.
      const meta = `[GLOBAL]\nversion = 2\ntype = clone\npath = ${lost}/uuid\nstate = pending\n\n[source]\nvolume = cephfs\ngroup = csi\nsubvolume = ${subvolume}\nsnapshot = hawser-clone.unqueued\n`;
      await inCephfs(
        harness(),
        "fs.mkdirs(sys.argv[2] + '/uuid', 0o777); fs.write(fs.open(sys.argv[2] + '/.meta', 'w', 0o640), sys.argv[3].encode(), 0)",
        lost,
        meta,
      );
    });
    await expect(cloning.clone(source.ref, spec, interrupted)).rejects.toMatchObject({ code: 'Unavailable' });
    const made = await cloning.clone(source.ref, spec, healthy());
    for (const { ref } of [made, source]) await volumes.delete(ref, healthy());
    await expect(harness().sh(`ceph fs subvolume rm cephfs ${basename(lost)} csi --force`)).rejects.toThrow(
      'cancel the clone',
    );
    await expect(harness().sh(`ceph fs clone cancel cephfs ${basename(lost)} csi`)).rejects.toThrow('EINVAL');
    await inCephfs(
      harness(),
      "fs.unlink(sys.argv[2] + '/.meta'); fs.rmdir(sys.argv[2] + '/uuid'); fs.rmdir(sys.argv[2])",
      lost,
    );
    expect(JSON.stringify(await json('ceph fs subvolume ls cephfs csi'))).not.toMatch(/unqueued|original/);
  });

  it('repairs a volume that was recorded with no path, and never mounts the root', async () => {
    const { create, controller, lab, one, sh, path } = harness();
    const [kept, lost] = [await create({ fsName: 'cephfs' }), await create({ fsName: 'cephfs' })];
    const recordOf = async (name: string) => {
      const file = path();
      await lab.run([...RECORDS, 'getomapval', 'hawser.volumes', name, file]);
      return JSON.parse(readFileSync(file, 'utf8'));
    };
    const before = await recordOf(kept.name);
    await sh(`ceph fs subvolume rm cephfs ${(await subvolumeOf(harness(), lost.name)).subvolume} csi`);
    for (const { name, handle } of [kept, lost]) {
      const record = JSON.stringify({ ...(await recordOf(name)), path: '' });
      await lab.run([...RECORDS, 'setomapval', 'hawser.volumes', name, record]);
      await expect(one.mount({ handle, path: path(), usage: RWO })).rejects.toThrow('has no path');
    }
    expect((await controller.getVolume(kept)).problem ?? '').not.toContain('has no path');
    expect(await recordOf(kept.name)).toEqual(before);
    expect((await controller.getVolume(lost)).problem).toContain('has no path');
    for (const volume of [kept, lost]) await controller.deleteVolume(volume);
  });
}
