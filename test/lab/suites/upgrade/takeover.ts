import { Mode, Status } from '@hawser/frontend-csi/client';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { LAB_START_MS, eventually } from '../../labs.js';
import { type Deployment, type Member, type Mount, type Volume, deploy, sizeOf } from './deployment.js';
import { type Kind, type Site, forAll } from './site.js';

/** A volume that the release made and mounted, with what was made from it. */
interface Subject {
  name: string;
  kind: Kind;
  volume: Volume;
  checksum: string;
  mount: Mount;
  /** A second pod, with a read-only mount. */
  reader?: Mount;
  snapshots: string[];
  copies: Volume[];
  remove(driver: Member): unknown;
  grown?: boolean;
  acknowledged?: number;
}

/**
 * The release makes and mounts volumes of these kinds, and today's code takes them over under their writers. Each test goes
 * on from the one before. The first kind is also left blank, deleted under its snapshot, and fenced.
 */
export function takeoverTests(open: () => Promise<Site>, kinds: Kind[], { fences = false } = {}) {
  const [plain] = kinds;
  const subjects: Subject[] = [];
  let site: Site, deployment: Deployment, driver: Member, workload: Deployment['workload'];
  let listed, blank: Volume, orphan: { snapshot: string; checksum: string }, fenced: { mount: Mount; checksum: string };

  const written = () => subjects.filter(({ kind }) => !kind.readOnly);
  const copied = () => subjects.filter(({ kind }) => !kind.mountOnly);
  const checksumOf = (volume: Volume) => driver.using(volume, workload.checksum);

  async function listings() {
    const sorted = (items, key) => items.toSorted((a, b) => a[key].localeCompare(b[key]));
    // Without the fields that are unset, so that today's code may add some.
    const { volumes, snapshots, holds } = JSON.parse(
      JSON.stringify({
        ...(await driver.admin.listVolumes()),
        ...(await driver.admin.listSnapshots()),
        ...(await driver.admin.listHolds()),
      }),
    );
    return { volumes: sorted(volumes, 'handle'), snapshots: sorted(snapshots, 'handle'), holds: sorted(holds, 'key') };
  }

  const expectProgress = () =>
    forAll(written(), async ({ mount: { path } }) => {
      const { acknowledged } = await workload.progress(path);
      const now = await eventually(async () => {
        const progress = await workload.progress(path);
        if (!progress.error) expect(progress.acknowledged).toBeGreaterThan(acknowledged + 1);
        return progress;
      });
      expect(now.error).toBeUndefined();
    });

  async function establish(kind: Kind) {
    const { name, via } = kind;
    const provided = await kind.provide?.(name);
    const volume = provided ? { name, kind, size: sizeOf(kind), ...provided } : await driver.create(name, kind);
    let mount = await driver.mount(volume, { via });
    const checksum = await workload.fill(mount.path);
    const remove = provided?.remove ?? ((by: Member) => by.remove(volume));
    const [snapshots, copies] = [[] as string[], [] as Volume[]];
    if (!kind.mountOnly) {
      snapshots.push(await driver.snapshot(`${name}-old`, volume));
      copies.push(await driver.create(`${name}-restore`, kind, { snapshot: snapshots[0] }));
      copies.push(await driver.create(`${name}-clone`, kind, { volume: volume.handle }));
    }
    if (kind.readOnly) {
      await driver.unmount(mount);
      mount = await driver.mount(volume, { mode: Mode.MULTI_NODE_READER_ONLY });
    } else await workload.write(mount.path);
    const reader = via ? undefined : await driver.publish(mount, true);
    subjects.push({ name, kind, volume, checksum, mount, reader, snapshots, copies, remove });
  }

  async function leaveOddities() {
    if (!plain.mountOnly) {
      const volume = await driver.create('deleted', plain);
      orphan = {
        checksum: await driver.using(volume, workload.fill),
        snapshot: await driver.snapshot('orphan', volume),
      };
      await driver.remove(volume);
    }
    if (fences) {
      const mount = await driver.mount(await driver.create('fenced', plain));
      fenced = { mount, checksum: await workload.fill(mount.path) };
      const [{ key, holders }] = (await driver.admin.listHolds({ handle: mount.volume.handle })).holds;
      await driver.admin.fence({ key, token: holders[0].token, reason: 'before the upgrade' });
    }
  }

  beforeAll(async () => {
    site = await open();
    deployment = deploy(site);
    ({ workload } = deployment);
    driver = await deployment.start('one', 'release');
    // On a shared store a driver serves before it has published its node, and answers UNAVAILABLE until then.
    blank = await eventually(() => driver.create('blank', plain));
    await forAll(kinds, establish);
    await leaveOddities();
    listed = await listings();
  }, LAB_START_MS);

  afterAll(() => deployment?.stop());

  it("keeps the writers going while the release stops and today's code starts", async () => {
    expect(await driver.stop()).toBe(0);
    await expectProgress();
    driver = await deployment.start('one', 'today');
    await expectProgress();
  });

  it('lists the same volumes, snapshots and holds', async () => {
    expect(listed.holds).toHaveLength(kinds.length + Number(fences));
    expect(await listings()).toMatchObject(listed);
  });

  it('answers a retry as the release did', async () => {
    await forAll(subjects, async ({ name, kind, volume, mount, snapshots: [snapshot], copies: [restore, clone] }) => {
      if (!kind.provide) expect(await driver.create(name, kind)).toMatchObject(volume);
      await driver.repeat(mount);
      if (kind.mountOnly) return;
      expect(await driver.snapshot(`${name}-old`, volume)).toBe(snapshot);
      expect(await driver.create(restore.name, kind, { snapshot })).toMatchObject(restore);
      expect(await driver.create(clone.name, kind, { volume: volume.handle })).toMatchObject(clone);
    });
    expect(await listings()).toMatchObject({ volumes: listed.volumes, snapshots: listed.snapshots });
  });

  it('refuses a second writer, and a delete', () =>
    forAll(subjects, async ({ kind, volume }) => {
      const refusal = { code: Status.FAILED_PRECONDITION };
      await expect(driver.mount(volume, { mode: Mode.SINGLE_NODE_SINGLE_WRITER })).rejects.toMatchObject(refusal);
      if (!kind.provide) await expect(driver.remove(volume)).rejects.toMatchObject(refusal);
    }));

  it('finds every mount healthy', () =>
    forAll(subjects, async ({ kind, volume: { handle }, mount, reader }) => {
      for (const { path } of reader ? [mount, reader] : [mount]) {
        const { usage, volumeCondition } = await driver.node.nodeGetVolumeStats({ volumeId: handle, volumePath: path });
        expect(volumeCondition).toMatchObject({ abnormal: false });
        expect(Number(usage[0].total)).toBeGreaterThan(0);
      }
      if (!kind.provide) expect((await driver.admin.getVolume({ handle })).problem).toBeUndefined();
    }));

  it('gives the volumes to new pods, and keeps readers from writing', () =>
    forAll(
      subjects.filter(({ reader }) => reader),
      async ({ mount, reader, checksum }) => {
        const [pod, newReader] = [await driver.publish(mount), await driver.publish(mount, true)];
        for (const { path } of [reader, newReader])
          await expect(workload.fill(path)).rejects.toThrow(/EROFS|EPERM|EACCES/);
        for (const { path } of [pod, reader, newReader]) expect(await workload.checksum(path)).toBe(checksum);
        for (const made of [pod, newReader]) await driver.unpublish(made);
      },
    ));

  it('formats a volume that the release never mounted', async () => {
    const checksum = await driver.using(blank, workload.fill);
    expect(await checksumOf(blank)).toBe(checksum);
  });

  if (!plain.mountOnly) {
    it("opens the release's restores and clones, and restores its snapshots", () =>
      forAll(copied(), async ({ name, kind, checksum, snapshots: [snapshot], copies }) => {
        copies.push(await driver.create(`${name}-late`, kind, { snapshot }));
        for (const copy of copies) expect(await checksumOf(copy)).toBe(checksum);
      }));

    it('restores a snapshot whose volume the release deleted', async () => {
      const restored = await driver.create('revived', plain, { snapshot: orphan.snapshot });
      await driver.removeSnapshot(orphan.snapshot);
      expect(await checksumOf(restored)).toBe(orphan.checksum);
      await driver.remove(restored);
    });

    it('grows the volumes under their writers', () =>
      forAll(
        copied().filter(({ kind }) => !kind.readOnly),
        async (subject) => {
          await driver.expand(subject.volume, 2 * subject.volume.size);
          await driver.grow(subject.mount, 2 * subject.volume.size);
          subject.grown = true;
        },
      ));

    it('snapshots and clones them, with all that was acknowledged', () =>
      forAll(copied(), async ({ name, kind, volume, mount, checksum, snapshots, copies }) => {
        // The local back end refuses to copy a directory or a raw device that changes meanwhile.
        const { acknowledged } = kind.readOnly ? { acknowledged: 0 } : await workload.pause(mount.path);
        const { size } = await driver.admin.getVolume({ handle: volume.handle });
        try {
          snapshots.push(await driver.snapshot(`${name}-new`, volume));
          copies.push(await driver.create(`${name}-new-clone`, kind, { volume: volume.handle, size }));
        } finally {
          if (!kind.readOnly) await workload.write(mount.path);
        }
        copies.push(await driver.create(`${name}-new-restore`, kind, { snapshot: snapshots.at(-1), size }));
        for (const copy of copies.slice(-2)) {
          await driver.using(copy, async (path) => {
            expect([await workload.checksum(path), await workload.lost(path, acknowledged)]).toEqual([checksum, 0]);
          });
        }
      }));
  }

  if (fences) {
    it('keeps a fence that the release recorded, and lifts it at the unmount', async () => {
      const { mount, checksum } = fenced;
      const holds = async () => (await driver.admin.listHolds({ handle: mount.volume.handle })).holds;
      expect(await holds()).toMatchObject([{ holders: [{ state: 'fenced' }] }]);
      expect(await site.fences()).toHaveLength(1);
      await expect(workload.fill(mount.path)).rejects.toThrow(/EIO|EROFS/);
      await driver.unmount(mount);
      await eventually(async () => expect([await holds(), await site.fences()]).toEqual([[], []]));
      expect(await checksumOf(mount.volume)).toBe(checksum);
      await driver.using(mount.volume, workload.fill);
      await driver.remove(mount.volume);
    });
  }

  it('has failed no write in all this', async () => {
    await expectProgress();
    await forAll(written(), async (subject) => {
      const { acknowledged, error } = await workload.close(subject.mount.path);
      subject.acknowledged = acknowledged;
      expect(error).toBeUndefined();
    });
  });

  it("undoes the release's mounts, and mounts again with every write and the new size", () =>
    forAll(subjects, async ({ kind, volume, mount, reader, checksum, acknowledged = 0, grown }) => {
      if (reader) await driver.unpublish(reader);
      await driver.unmount(mount);
      if (kind.block) {
        const asFilesystem = { ...volume, kind: { ...kind, block: false, fsType: 'ext4' } };
        await expect(driver.mount(asFilesystem)).rejects.toMatchObject({ code: Status.FAILED_PRECONDITION });
      }
      await driver.using(volume, async (path) => {
        expect([await workload.checksum(path), await workload.lost(path, acknowledged)]).toEqual([checksum, 0]);
        if (grown && !kind.unbounded) expect(await workload.size(path)).toBeGreaterThan(volume.size);
      });
    }));

  it('deletes volumes, snapshots and copies in any order, and leaves nothing', async () => {
    await forAll(subjects, async ({ name, remove, snapshots, copies }) => {
      const steps = [
        () => remove(driver),
        ...snapshots.map((snapshot) => () => driver.removeSnapshot(snapshot)),
        ...copies.map((copy) => () => driver.remove(copy)),
      ];
      // Each kind starts at another step, and every other one goes backwards.
      const n = kinds.findIndex((kind) => kind.name === name);
      const order = [...steps.slice(n % steps.length), ...steps.slice(0, n % steps.length)];
      for (const step of n % 2 ? order.reverse() : order) await step();
    });
    await driver.remove(blank);
    await deployment.expectNothingLeft(driver);
  });
}
