import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, renameSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../lab/labs.js';
import type { Driver } from './driver.js';
import { record } from './history.js';
import { loopDevicesBelow, mappedDevicesBelow, mounts, mountsBelow, run, until } from './machine.js';
import type { Fault, Scene } from './nemesis.js';
import { COVER } from './orchestrator.js';
import { localFolder } from './sites.js';

const claimsOn = ({ workload }: Scene, node: Driver) => workload.claims.filter(({ pods }) => pods[0]?.node === node);

/** Some disk faults stay until the driver has noticed them. The others are over while steps are still in flight. */
async function endure(scene: Scene, node: Driver, aimed: Scene['workload']['claims']) {
  if (scene.random.oneIn(4)) await scene.awaitNotice(claimsOn(scene, node).filter(({ idle }) => idle));
  else await scene.finished(aimed, scene.random.between(200, 1000));
}

export const fillDisk: Fault = {
  kind: 'fill the data disk',
  run: (scene) =>
    scene.withOne(
      scene.site.nodes.map(({ disk }) => disk),
      (disk) =>
        scene.inject('data disk', async () => {
          const full = await disk.fill();
          const node = scene.site.nodes.find((other) => other.disk === disk);
          if (full) await endure(scene, node, scene.workload.aim(scene.workload.anySteps(2)));
          disk.free();
          if (!full) return false;
        }),
    ),
};

/** What an administrator has to do before a failed disk can be checked. */
async function clearByHand(scene: Scene, node: Driver) {
  await node.kill();
  node.resets++;
  const pods = scene.workload.claims.flatMap((claim) => claim.pods).filter((pod) => pod.node === node);
  for (const pod of pods) pod.kill();
  await until(() => pods.every(({ running }) => !running), 30_000);
  await eventually(async () => {
    for (const { path } of [node.dataDir, node.kubeletDir].flatMap(mountsBelow).reverse()) await run('umount', path);
    for (const name of mappedDevicesBelow(node.dataDir)) await run('dmsetup', 'remove', name);
    for (const device of loopDevicesBelow(node.dataDir)) await run('losetup', '--detach', device);
  });
}

export const readOnlyDisk: Fault = {
  kind: 'make the data disk read-only',
  group: 'alone',
  run: (scene) =>
    scene.withOne(scene.site.nodes, async (node) => {
      const aimed = await scene.catchInFlight();
      await scene.inject('data disk', async () => {
        await node.disk.turnReadOnly();
        await endure(scene, node, aimed);
        await clearByHand(scene, node);
        await node.disk.repair();
        await node.start();
      });
    }),
};

export const stopFilesystem: Fault = {
  kind: "stop a volume's filesystem",
  run: (scene) =>
    scene.withWriter(
      ({ flavor }) => flavor.form === 'ext4',
      (claim, pod) =>
        scene.inject(pod.volume, async () => {
          claim.reserved = true;
          // ext4 shares this call with XFS.
          const stopped = await run('timeout', '20', 'xfs_io', '-x', '-c', 'shutdown -f', pod.path).catch(() => false);
          claim.reserved = false;
          if (!stopped) return false;
          if (scene.random.oneIn(2)) await scene.awaitNotice([claim]);
          else await until(() => pod.failure || !pod.running, 1000);
        }),
    ),
};

const DAMAGE = {
  remove: (file: string) => rmSync(file),
  truncate: (file: string, { random }: Scene) => truncateSync(file, random.pick([100, 4096, 8192, 12_288])),
  zero: (file: string) => writeFileSync(file, Buffer.alloc(statSync(file).size), { flag: 'r+' }),
};

export const damageState = (how: keyof typeof DAMAGE): Fault => ({
  kind: `${how} the state file`,
  run: (scene) =>
    scene.withOne(scene.site.nodes, (node) =>
      // A new state file needs room, so the disk is not filled meanwhile.
      scene.withOne([node.disk ?? node.stateFile], async () => {
        await scene.catchInFlight(1);
        await scene.inject(node.name, async () => {
          await node.kill();
          DAMAGE[how](node.stateFile, scene);
          node.damaged = how !== 'remove';
          await node.start();
        });
        await scene.finished(scene.workload.aim(['contend', 'contend'], claimsOn(scene, node)), 2000);
      }),
    ),
});

export const coverMount: Fault = {
  kind: 'cover a mount',
  run: (scene) =>
    scene.withWriter(
      () => true,
      (claim, pod) =>
        scene.inject(pod.volume, async () => {
          const path = claim.flavor.form === 'raw' || scene.random.oneIn(2) ? pod.folder : pod.path;
          claim.reserved = true;
          // Without canonicalizing, mount does not ask the filesystem below, which may be stuck.
          const covered = await run('mount', '-c', '-t', 'tmpfs', COVER, path).catch(() => false);
          claim.reserved = false;
          if (!covered) return false;
          await scene.finished(scene.workload.aim(['contend'], [claim]), 3000);
          await scene.finished(scene.workload.aim(scene.workload.anySteps(1), [claim]), 300);
          const intact = mounts().some((mount) => mount.path === path && mount.source === COVER);
          record('bystander', { what: 'covering mount', volume: pod.volume, intact });
          if (intact) await run('umount', '-c', '--lazy', path);
        }),
    ),
};

export const copyMounts: Fault = {
  kind: "copy the node's mounts",
  run: (scene) =>
    scene.inject('mounts', async () => {
      // As a monitoring agent's container has them. It ends when its input does.
      const agent = spawn('unshare', ['--mount', 'sh', '-c', 'echo; exec cat'], { stdio: ['pipe', 'pipe', 'inherit'] });
      await once(agent.stdout, 'data');
      await scene.finished(scene.workload.aim(['reschedule', ...scene.workload.anySteps(1)]), 3000);
      agent.stdin.end();
      await once(agent, 'exit');
    }),
};

export const blindDriver: Fault = {
  kind: "hide kubelet's paths from a driver",
  group: 'alone',
  async run(scene) {
    const { workload, site } = scene;
    const [node] = site.nodes;
    await workload.all('stop');
    await scene.inject(node.name, async () => {
      await node.kill();
      await node.start('blind');
      const aimed = workload.aim(
        ['tryToStart', 'tryToStart'],
        workload.claims.filter(({ volume }) => volume),
      );
      await scene.finished(aimed, site.recoveryMs);
      await scene.finished(workload.aim(['stop', 'stop'], aimed), 2000);
      await node.kill();
      await node.start();
    });
  },
};

/** A backup puts a copy of a volume, labels and all, on the other node. Then the volume is deleted. */
export const replicateVolume: Fault = {
  kind: 'replicate a volume to another node',
  run: (scene) =>
    scene.withWriter(
      () => true,
      (claim, { node, volume }) => {
        const other = scene.site.nodes.find((candidate) => candidate !== node);
        const [draft, replica] = [join(other.disk.path, `backup-${volume}`), localFolder(other, 'volumes', volume)];
        return scene.withOne([other.disk], () =>
          scene.inject(volume, async () => {
            claim.reserved = true;
            await run('cp', '--archive', localFolder(node, 'volumes', volume), draft);
            claim.reserved = false;
            scene.site.replicas.add(replica);
            mkdirSync(dirname(replica), { recursive: true });
            renameSync(draft, replica);
            await scene.finished(scene.workload.aim(['renew'], [claim]), 20_000);
            await sleep(scene.random.between(0, 200));
            record('bystander', { what: 'replica', volume, intact: existsSync(join(replica, 'data')) });
            rmSync(replica, { recursive: true, force: true });
            scene.site.replicas.delete(replica);
          }),
        );
      },
    ),
};
