import { Status } from '@hawser/frontend-csi/client';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { LAB_START_MS, eventually } from '../../labs.js';
import { type Deployment, type Member, type Mount, type Volume, deploy } from './deployment.js';
import { type Kind, type Site, forAll, runOn } from './site.js';
import { openStoreOf } from './stores.js';

interface Options {
  /** With `cluster`, every node reaches every volume, and can take one over from a fenced node. */
  scope: 'node' | 'cluster';
  /** Without it there is no `second`. */
  mixed?: boolean;
}

/**
 * A released controller and two released nodes, of which the controller and then the node `second` are upgraded. Each test
 * goes on from the one before.
 */
export function rollingTests(open: () => Promise<Site>, kinds: Kind[], { scope, mixed = true }: Options) {
  const [plain] = kinds;
  const names = mixed ? ['first', 'second'] : ['first'];
  const nodes: Record<string, Member> = {};
  const early: { name: string; mount: Mount; checksum: string; snapshot: string }[] = [];
  let site: Site, deployment: Deployment, controller: Member, workload: Deployment['workload'];

  const on = (node: string) => (scope === 'node' ? { node } : {});
  const holdOf = async ({ handle }: Volume) => (await controller.admin.listHolds({ handle })).holds[0];
  const untilNodesReport = () =>
    eventually(async () => {
      const fresh = (await controller.admin.listNodes()).nodes.filter(({ stale }) => !stale);
      expect(fresh.map(({ name }) => name)).toEqual(expect.arrayContaining(names));
      // That listing comes from the store. The released controller places volumes by its watch, which may be behind.
      for (const name of scope === 'node' ? names : []) {
        const where = { parameters: plain.parameters, accessibleTopology: { segments: { 'hawser.dev/node': name } } };
        expect(Number((await controller.controller.getCapacity(where)).availableCapacity)).toBeGreaterThan(0);
      }
    });

  /** The whole life of a volume that today's controller makes, used on one node and its copies perhaps on another. */
  async function live(kind: Kind, node: Member, other: Member) {
    const name = `${kind.name}-${node.name}`;
    const volume = await controller.create(name, kind, on(node.name));
    expect(await controller.create(name, kind, on(node.name))).toEqual(volume);
    const mount = await node.mount(volume, { via: kind.via });
    const checksum = await workload.fill(mount.path);
    const size = 2 * volume.size;
    await controller.expand(volume, size);
    await node.grow(mount, size);
    const snapshot = await controller.snapshot(name, volume);
    const copies = [
      await controller.create(`${name}-restore`, kind, { snapshot, size }),
      await controller.create(`${name}-clone`, kind, { volume: volume.handle, size }),
    ];
    expect((await controller.admin.listVolumes()).volumes).toEqual(
      expect.arrayContaining([volume, ...copies].map(({ handle }) => expect.objectContaining({ handle, size }))),
    );
    expect((await controller.controller.listSnapshots({ sourceVolumeId: volume.handle })).entries).toMatchObject([
      { snapshot: { snapshotId: snapshot, readyToUse: true } },
    ]);
    expect((await controller.admin.getVolume({ handle: volume.handle })).problem).toBeUndefined();
    await expect(controller.remove(volume)).rejects.toMatchObject({ code: Status.FAILED_PRECONDITION });
    if (other !== node) await expect(other.mount(volume)).rejects.toThrow(`held by node ${node.name}`);

    await node.unmount(mount);
    await other.using(volume, async (path) => {
      expect(await workload.checksum(path)).toBe(checksum);
      if (!kind.unbounded) expect(await workload.size(path)).toBeGreaterThan(volume.size);
    });
    await controller.remove(volume);
    await controller.removeSnapshot(snapshot);
    for (const copy of copies) {
      expect(await other.using(copy, workload.checksum)).toBe(checksum);
      await controller.remove(copy);
    }
  }

  beforeAll(async () => {
    site = await open();
    deployment = deploy(site);
    ({ workload } = deployment);
    [controller] = await Promise.all([
      deployment.start('controller', 'release', 'controller'),
      ...names.map(async (name) => (nodes[name] = await deployment.start(name, 'release', 'node'))),
    ]);
    await untilNodesReport();
    await forAll(Object.values(nodes), async (node) => {
      const mount = await node.mount(await controller.create(`early-${node.name}`, plain, on(node.name)));
      const checksum = await workload.fill(mount.path);
      early.push({ name: node.name, mount, checksum, snapshot: await controller.snapshot(node.name, mount.volume) });
      await workload.write(mount.path);
    });
  }, LAB_START_MS);

  afterAll(() => deployment?.stop());

  it('upgrades the controller, which finds what the released one made', async () => {
    await controller.stop();
    controller = await deployment.start('controller', 'today', 'controller');
    await untilNodesReport();
    await forAll(early, async ({ name, mount: { volume }, snapshot }) => {
      expect(await controller.create(volume.name, plain, on(name))).toMatchObject(volume);
      expect(await controller.snapshot(name, volume)).toBe(snapshot);
      expect(await holdOf(volume)).toMatchObject({ holders: [{ node: name, state: 'held' }] });
    });
    const { availableCapacity } = await controller.controller.getCapacity({ parameters: plain.parameters });
    expect(Number(availableCapacity)).toBeGreaterThan(0);
  });

  it('serves new volumes on a released node', () => forAll(kinds, (kind) => live(kind, nodes.first, nodes.first)));

  if (mixed) {
    it('upgrades one node, and serves volumes on it', async () => {
      await nodes.second.stop();
      nodes.second = await deployment.start('second', 'today', 'node');
      await untilNodesReport();
      await forAll(kinds, (kind) => live(kind, nodes.second, scope === 'node' ? nodes.second : nodes.first));
    });
  }

  it("serves the release's command line", async () => {
    const words = ['volume', 'list', '--endpoint', controller.endpoint, '-o', 'json'];
    const { stdout } = await runOn(site.machine)(['node', site.machine.programs.release, ...words]);
    expect(JSON.parse(String(stdout))).toContainEqual(expect.objectContaining({ name: 'early-first' }));
  });

  if (scope === 'cluster') {
    it.each([
      ['first', 'second'],
      ['second', 'first'],
    ])('fences the node %s, and hands its volume to %s', (holder, heir) =>
      forAll(
        kinds.filter(({ block }) => !block),
        async (kind) => {
          const volume = await controller.create(`${kind.name}-fenced-${holder}`, kind);
          const mount = await nodes[holder].mount(volume);
          const checksum = await workload.fill(mount.path);
          await expect(nodes[heir].mount(volume)).rejects.toThrow(`held by node ${holder}`);
          const { key, holders } = await holdOf(volume);
          await controller.admin.fence({ key, token: holders[0].token, reason: 'during the upgrade' });
          await expect(workload.fill(mount.path)).rejects.toThrow(/: (E[A-Z]+|Unknown system error)/);
          expect(await nodes[heir].using(volume, workload.checksum)).toBe(checksum);
          await nodes[holder].unmount(mount);
          await eventually(async () => expect(await holdOf(volume)).toBeUndefined());
          await controller.remove(volume);
        },
      ),
    );
  } else {
    it('says that it has fenced a released node only if its writes fail', async () => {
      const mount = await nodes.first.mount(await controller.create('fenced', plain, on('first')));
      const { key, holders } = await holdOf(mount.volume);
      const fence = controller.admin.fence({ key, token: holders[0].token, reason: 'during the upgrade' });
      const said = await fence.then(() => 'fenced', String);
      const writes = await workload.fill(mount.path).then(Boolean, () => false);
      const [{ state }] = (await holdOf(mount.volume)).holders;
      expect([said, state]).toEqual(
        writes ? [expect.stringMatching(/^Error/), expect.not.stringMatching('fenced')] : ['fenced', 'fenced'],
      );
      await nodes.first.unmount(mount);
      await eventually(async () => expect(await holdOf(mount.volume)).toBeUndefined());
      await controller.remove(mount.volume);
    });
  }

  if (scope === 'node' && mixed) {
    it('moves the placements out of the tasks once the last node is upgraded', async () => {
      const store = await openStoreOf(site.backend, site.flags('controller'));
      const signal = AbortSignal.timeout(60_000);
      const records = async () => ({
        task: (await store.get('tasks', 'placement/early-first', signal))?.value,
        placement: (await store.placements!.get('early-first', signal))?.value,
      });
      try {
        expect(await records()).toMatchObject({ task: { version: 1, node: 'first' }, placement: undefined });
        await nodes.first.stop();
        nodes.first = await deployment.start('first', 'today', 'node');
        await eventually(async () =>
          expect(await records()).toMatchObject({ task: undefined, placement: { version: 2, node: 'first' } }),
        );
      } finally {
        await store.close();
      }
    });
  }

  it('has failed no write in all this, and leaves nothing', async () => {
    await forAll(early, async ({ name, mount, checksum, snapshot }) => {
      const { acknowledged, error } = await workload.close(mount.path);
      expect(error).toBeUndefined();
      expect(acknowledged).toBeGreaterThan(0);
      await nodes[name].unmount(mount);
      await nodes[name].using(mount.volume, async (path) => {
        expect([await workload.checksum(path), await workload.lost(path, acknowledged)]).toEqual([checksum, 0]);
      });
      await controller.remove(mount.volume);
      await controller.removeSnapshot(snapshot);
    });
    await deployment.expectNothingLeft(controller);
  });
}
