import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import backend from '@hawser/backend-ceph';
import { createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { CAPS, addUser } from '../ceph-users.js';
import { LAB_START_MS, eventually, scratch, startCeph } from '../labs.js';
import { MIB, RAW, RWO } from '../suites/ceph/harness.js';
import { helperOf, readDirect, sizeOf, writeDirect } from '../suites/ceph/mounted.js';
import { claimOf } from '../suites/ceph/naming.js';

/** Each pool is named after its kind of mirroring. */
const POOLS = { snapshot: 'image', journal: 'pool' };
const WAIT_MS = 60_000;

type Site = Awaited<ReturnType<typeof startSite>>;

/** A Ceph cluster with a controller and a node, which know no other cluster. */
async function startSite(name: string, port: number, pools: string[]) {
  const lab = await startCeph({ env: { CEPH_LAB_PORT: String(port), CEPH_LAB_FS: '0', CEPH_LAB_OSDS: '1' } });
  const dir = scratch();
  const sh = async (line: string) => String((await lab.run(line.split(' '), { timeout: 60_000 })).stdout);
  for (const pool of pools) {
    await sh(`ceph osd pool create ${pool}`);
    await sh(`rbd pool init ${pool}`);
    await sh(`rbd mirror pool enable ${pool} ${POOLS[pool]} --site-name ${name}`);
  }
  const [clustersFile, clusterMappingFile] = [join(dir, 'clusters.json'), join(dir, 'mapping.json')];
  writeFileSync(clustersFile, JSON.stringify([{ clusterID: name, monitors: [`v2:127.0.0.1:${port}`] }]));
  const start = async (role: 'controller' | 'node', store) => {
    const caps = { mon: CAPS[role].mon, osd: pools.map((pool) => `profile rbd pool=${pool}`).join(', ') };
    const config = {
      clustersFile,
      clusterMappingFile,
      secretDir: (await addUser(lab, role, caps, dir)).config.secretDir,
    };
    return startEngine({
      backend,
      node: role,
      role,
      config,
      store,
      dataDir: join(dir, role),
      log: createLogger('error'),
    });
  };
  const leader = await start('controller', 'embedded');
  const node = await start('node', leader.store);
  let [paths, daemon] = [0, undefined];
  return {
    lab,
    dir,
    sh,
    json: async (line: string) => JSON.parse(await sh(`${line} --format json`)),
    clusterMappingFile,
    controller: leader.controller,
    node,
    async using<T>({ handle }, usage, work: (path: string) => T) {
      const path = join(dir, `mount-${paths++}`);
      await node.mounts.mount({ handle, path, usage });
      try {
        return await work(path);
      } finally {
        await node.mounts.unmount({ path });
      }
    },
    startMirroring() {
      const quick = ['--rbd-mirror-image-state-check-interval=1', '--rbd-mirror-journal-poll-age=1'];
      // Its clients for each pool ignore `--conf`. They all read this file, so it must not have one cluster's fsid.
      const CEPH_CONF = join(dir, 'mirror.conf');
      writeFileSync(
        CEPH_CONF,
        `[global]\nmon_host = v2:127.0.0.1:${port}\nkeyring = ${lab.dir}/keyring\nrun_dir = ${dir}\n`,
      );
      const args = ['-f', '--id=admin', `--log-file=${dir}/mirror.log`, ...quick];
      daemon = execa('rbd-mirror', args, { env: { CEPH_CONF }, reject: false, stdio: 'ignore' });
    },
    async stop() {
      daemon?.kill('SIGKILL');
      for (const engine of [node, leader]) await engine.stop(1000);
      await lab.stop();
    },
  };
}

let east: Site, west: Site;

beforeAll(async () => {
  // In another order, so that a pool has a different number at each site.
  const pools = Object.keys(POOLS);
  [east, west] = await Promise.all([startSite('east', 3301, pools), startSite('west', 3302, pools.toReversed())]);
  const [eastPools, westPools] = await Promise.all([east.json('ceph osd lspools'), west.json('ceph osd lspools')]);
  const numbers = [];
  for (const pool of pools) {
    const token = join(east.dir, 'token');
    writeFileSync(token, await east.sh(`rbd mirror pool peer bootstrap create ${pool}`));
    await west.sh(`rbd mirror pool peer bootstrap import ${pool} ${token}`);
    const [from, to] = [eastPools, westPools].map((all) => all.find(({ poolname }) => poolname === pool).poolnum);
    numbers.push({ [from]: to });
  }
  const mapping = JSON.stringify([{ clusterIDMapping: { east: 'west' }, RBDPoolIDMapping: numbers }]);
  for (const site of [east, west]) {
    writeFileSync(site.clusterMappingFile, mapping);
    site.startMirroring();
  }
}, LAB_START_MS);
afterAll(() => Promise.all([east?.stop(), west?.stop()]));

describe.each(Object.keys(POOLS))('mirroring by %s', (pool) => {
  const imageOf = ({ name }) => `${pool}/${name}`;
  const read = (path: string) => readFileSync(join(path, 'file'), 'utf8');
  const write = (text: string) => (path: string) => writeFileSync(join(path, 'file'), text);
  const watchers = async (site: Site, volume) => (await site.json(`rbd status ${imageOf(volume)}`)).watchers;
  // With a journal, the daemon has the primary open only for its first sync.
  const daemons = pool === 'snapshot' ? 1 : 0;
  let probes = 0;

  /** Resolves once the other site's daemon follows the image. Before that, Ceph would not mirror its deletion. */
  async function untilFollowed(site: Site, volume) {
    await eventually(async () => expect(await watchers(site, volume)).toHaveLength(daemons), WAIT_MS, 1000);
    if (pool === 'snapshot') return;
    const [other, probe] = [site === east ? west : east, String(probes++)];
    await site.sh(`rbd image-meta set ${imageOf(volume)} probe ${probe}`);
    await eventually(
      async () => expect(await other.sh(`rbd image-meta get ${imageOf(volume)} probe`)).toBe(probe),
      WAIT_MS,
    );
  }

  /** Resolves once the replica has the volume's labels. */
  async function createMirrored(name: string, origin?) {
    const imageFeatures = pool === 'journal' ? 'exclusive-lock,journaling' : '';
    const volume = await east.controller.createVolume({
      name,
      size: { required: 32 * MIB },
      usages: [RWO],
      origin,
      parameters: { pool, imageFeatures, mounter: 'qemu-storage-daemon', ...claimOf(name) },
    });
    if (pool === 'snapshot') await east.sh(`rbd mirror image enable ${imageOf(volume)} snapshot`);
    await eventually(() => west.controller.getVolume({ handle: volume.handle }), WAIT_MS, 1000);
    await untilFollowed(east, volume);
    return volume;
  }

  /** Without `--force`, Ceph promotes an image only once it has all that was written before the demotion. */
  async function failOver(volume, from: Site, to: Site) {
    await from.sh(`rbd mirror image demote ${imageOf(volume)}`);
    await eventually(() => to.sh(`rbd mirror image promote ${imageOf(volume)}`), WAIT_MS, 1000);
    await untilFollowed(to, volume);
  }

  const images = async () => (await Promise.all([east, west].map(({ json }) => json(`rbd ls ${pool}`)))).flat();
  let before: string[];
  beforeEach(async () => void (before = await images()));

  /** Resolves once neither site has an image of this test. */
  async function remove(site: Site, volume) {
    await site.controller.deleteVolume(volume);
    await eventually(async () => expect(before).toEqual(expect.arrayContaining(await images())), WAIT_MS, 1000);
  }

  it('serves a volume where it is primary, and under the same handle after a failover', async () => {
    const volume = await createMirrored(`data-${pool}`);
    const { handle } = volume;
    await east.using(volume, RWO, async (path) => {
      write('from the east')(path);
      const snapshot = await east.controller.createSnapshot({ name: `of-${pool}`, volume: handle });
      await east.controller.deleteSnapshot(snapshot);
    });
    await east.using(volume, RAW, () => east.controller.expandVolume({ handle, size: { required: 64 * MIB } }));
    expect(await east.using(volume, RAW, sizeOf)).toBe(64 * MIB);

    await expect(west.using(volume, RWO, read)).rejects.toThrow('not primary, so it was not mounted');
    await expect(west.controller.deleteVolume(volume)).rejects.toThrow('not primary, so it was not deleted');

    await failOver(volume, east, west);
    await expect(east.using(volume, { mode: 'ReadOnlyMany' }, read)).rejects.toThrow('not primary');
    expect(await west.using(volume, RWO, read)).toBe('from the east');
    expect(await west.controller.getVolume({ handle })).toMatchObject({ size: 64 * MIB, claim: { name: volume.name } });
    expect(await west.json(`rbd image-meta list ${imageOf(volume)}`)).toMatchObject(claimOf(volume.name));
    await remove(west, volume);
  });

  it('mirrors a clone, and a volume that has the name of a deleted one', async () => {
    const first = await createMirrored(`reused-${pool}`);
    await east.using(first, RWO, write('first'));
    const clone = await createMirrored(`clone-${pool}`, { kind: 'volume', handle: first.handle });
    const snapshot = await east.controller.createSnapshot({ name: `keeps-${pool}`, volume: first.handle });
    await east.controller.deleteVolume(first);
    await eventually(async () => expect(await west.sh(`rbd ls ${pool}`)).not.toContain(first.name), WAIT_MS, 1000);
    const second = await createMirrored(first.name);
    await east.using(second, RWO, write('second'));

    await Promise.all([clone, second].map((volume) => failOver(volume, east, west)));
    expect([await west.using(clone, RWO, read), await west.using(second, RWO, read)]).toEqual(['first', 'second']);
    await east.controller.deleteSnapshot(snapshot);
    await west.controller.deleteVolume(clone);
    await remove(west, second);
  });

  it('still refuses an image that another client has open', async () => {
    const volume = await createMirrored(`open-${pool}`);
    const [daemon] = await watchers(east, volume);
    const stranger = east.lab.run(['rbd', 'watch', imageOf(volume)], { reject: false });
    try {
      await eventually(async () => expect(await watchers(east, volume)).toHaveLength(daemons + 1));
      const { address } = (await watchers(east, volume)).find((watcher) => watcher.address !== daemon?.address);
      const refusal = `is open in the Ceph client ${address}, which`;
      await expect(east.using(volume, RWO, read)).rejects.toThrow(refusal);
      await expect(east.controller.deleteVolume(volume)).rejects.toThrow(refusal);
    } finally {
      stranger.stdin.end('\n');
      await stranger;
    }
    await remove(east, volume);
  });

  it('calls a volume dead that is demoted while it is mounted', async () => {
    const volume = await createMirrored(`demoted-${pool}`);
    await east.using(volume, RAW, async () => {
      const { check } = await helperOf(east.node, volume.handle);
      expect(await check()).toBeUndefined();
      await east.sh(`rbd mirror image demote ${imageOf(volume)}`);
      const demoted = { state: 'dead', problem: expect.stringContaining('demoted') };
      await eventually(async () => expect(await check()).toEqual(demoted));
    });
    await eventually(() => west.sh(`rbd mirror image promote ${imageOf(volume)}`), WAIT_MS, 1000);
    await untilFollowed(west, volume);
    await remove(west, volume);
  });

  it('formats neither site once a blank volume has been written at the other', async () => {
    const volume = await createMirrored(`blank-${pool}`);
    const data = Buffer.alloc(4096, 'no signature');
    await failOver(volume, east, west);
    await west.using(volume, RAW, (path) => writeDirect(path, 0, data));
    await expect(west.using(volume, RWO, read)).rejects.toThrow('may hold data');
    await failOver(volume, west, east);
    await expect(east.using(volume, RWO, read)).rejects.toThrow('may hold data');
    expect(await east.using(volume, RAW, (path) => readDirect(path, 0))).toEqual(data);
    // It is the only key that Hawser 0.1.0 reads.
    const stored = JSON.parse(await east.sh(`rbd image-meta get ${imageOf(volume)} hawser.volume`));
    expect(stored.labels.contents).toBe('used');
    await remove(east, volume);
  });
});
