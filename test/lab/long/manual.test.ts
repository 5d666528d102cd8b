// The commands of docs/getting-started.md and of the pages that go on from it, as a reader pastes them.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { commandsIn } from '../../code-blocks.js';
import { type Installed, pod, reporting, startInstalled } from '../installed.js';
import { LAB_START_MS, eventually, install } from '../labs.js';
import { type Reader, START, TAG_BUSYBOX, installAsReader } from '../reader.js';
import { EMULATED, REAL_NODE, type RealNode, startRealNode } from '../real-node.js';
import { SNAPSHOT_CRDS } from '../snapshot-api.js';
import { CSI_SIDECARS, installStandardRights, snapshotControllerPod, standardCrds } from '../standard-programs.js';

/** The list of clusters, as Rook writes it. */
const ROOK_CLUSTERS = JSON.stringify([
  {
    clusterID: 'rook-ceph',
    monitors: ['10.77.0.1:3300'],
    cephFS: { subvolumeGroup: '', radosNamespace: '', kernelMountOptions: '', fuseMountOptions: '' },
    rbd: { radosNamespace: '' },
    namespace: '',
  },
]);

let lab: Installed;
let reader: Reader;

const noted = reporting(() => lab);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const step = (title: string, test: () => Promise<void>) => it(title, noted(test));
const snapshotStep = (title: string, test: () => Promise<void>) => (CSI_SIDECARS ? it : it.skip)(title, noted(test));
const storageSection = (heading: string) => commandsIn(START, heading, '###');
const paste = (blocks: string[]) => reader.paste(blocks);
const follow = (page: string, heading: string) => reader.follow(page, heading);

beforeAll(
  noted(async () => {
    await install('jq');
    lab = await startInstalled({ controllerFlags: '--pvclaimbinder-sync-period=1s', bare: true });
    // The lab has no registry, so this stands for step 2.
    await lab.kube.apply(...(CSI_SIDECARS ? standardCrds() : SNAPSHOT_CRDS));
    if (CSI_SIDECARS) {
      await installStandardRights(lab.kube);
      await lab.kube.apply(snapshotControllerPod());
    }

    reader = await installAsReader(lab, 400);
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await lab?.stop();
}, 120_000);

function useVolume() {
  step('writes to a volume', async () => {
    expect(await follow(START, '5. Write to a volume')).toMatch(/^data +Bound /m);
  });

  snapshotStep('takes a snapshot and restores it', async () => {
    await follow(START, '6. Take a snapshot');
    expect(await follow(START, '7. Restore it')).toMatch(/\nmonday\ntuesday$/);
  });

  step('expands the volume', async () => {
    // kubelet looks for a pending resize when a pod changes, and else only once a minute.
    const hurry = () =>
      eventually(
        async () => {
          await kubectl('annotate', '--overwrite', 'pods', '-l', 'app=writer', `lab/looked=${Date.now()}`);
          expect((await lab.kube.get('pvc', 'data')).status.capacity.storage).toBe('2Gi');
        },
        300_000,
        2000,
      );
    const [printed] = await Promise.all([follow(START, '8. Expand the volume'), hurry()]);
    expect(printed).toMatch(/ (1\.9|2\.0)G .* \/data$/);
  });
}

function cleanUp(backend: string) {
  step('cleans up', async () => {
    await follow(START, '9. Clean up');
    await eventually(async () => expect(await kubectl('get', 'pv,volumesnapshotcontents', '-o', 'name')).toBe(''));
    await kubectl('delete', 'storageclass/hawser', 'volumesnapshotclass/hawser', `storagebackend/${backend}`);
  });
}

describe('on local disks', () => {
  step('adds the storage', async () => {
    expect(await paste(storageSection('Local disks'))).toContain('condition met');
  });

  useVolume();

  step('limits the claim', async () => {
    const limits = (await follow('io-limits.md', 'Limit a claim')).match(/\bmax\w+=\w+/g);
    expect(limits.sort()).toEqual(['maxReadBps=50Mi', 'maxReadIops=500', 'maxWriteBps=20Mi', 'maxWriteIops=200']);
  });

  step('trims the claim', async () => {
    expect(await follow('trimming.md', 'Trim now')).toMatch(/is trimmed, which freed up to [1-9]/);
  });

  step('backs the claim up, and restores the backup', async () => {
    await kubectl('exec', 'deployment/writer', '--', 'sh', '-c', 'echo saved >/data/note');
    const [computed, stored] = (await follow('backup.md', 'Back up a claim')).match(/^[\da-f]{64}/gm);
    expect(computed).toBe(stored);

    await follow('backup.md', 'Restore a backup');
    await lab.kube.apply(pod('imported', ['imported']));
    await kubectl('wait', '--for=condition=Ready', '--timeout=100s', 'pod/imported');
    expect(await kubectl('exec', 'imported', '--', 'cat', '/imported/note')).toBe('saved');

    await kubectl('delete', 'pod/imported', 'pvc/imported', 'pv/imported');
    const hawser = ['-n', 'hawser', 'exec', 'deployment/hawser-local-controller', '--', 'hawser'];
    await eventually(() => kubectl(...hawser, 'volume', 'delete', 'imported'), 60_000, 2000);
  });

  step('moves the claim', async () => {
    const [{ spec }] = (await lab.kube.get('pods', '-l', 'app=writer')).items;
    const other = spec.nodeName === 'node1' ? 'node2' : 'node1';
    const printed = await paste(commandsIn('moving.md', 'Move a claim').map((text) => text.replace('worker-2', other)));
    expect(printed).toMatch(new RegExp(`^writer-.* Running .* ${other} `, 'm'));
    expect(printed).toMatch(/^(mon|tues)day$/m);
  });

  snapshotStep('rolls the claim back', async () => {
    expect(await follow('moving.md', 'Rolling back')).toMatch(/\nmonday$/);
  });

  cleanUp('local');
});

describe('on Ceph', () => {
  step('adds the storage', async () => {
    // Rook cannot run here. Its two blocks would leave this pool and this list.
    const [, , ...blocks] = storageSection('Ceph with Rook');
    await paste(['ceph osd pool create hawser 8 && rbd pool init hawser']);
    await kubectl('create', 'namespace', 'rook-ceph');
    const list = `--from-literal=csi-cluster-config-json=${ROOK_CLUSTERS}`;
    await kubectl('-n', 'rook-ceph', 'create', 'configmap', 'rook-ceph-mon-endpoints', list);
    // The page says to remove this flag for a Ceph as old as the lab's.
    expect(await paste(blocks.map((text) => text.replaceAll(' --key-type aes', '')))).toContain('condition met');
  });

  useVolume();

  snapshotStep('takes a group snapshot', async () => {
    await kubectl('label', 'pvc', 'data', 'restored', 'app=database');
    const printed = await follow('snapshots.md', 'Groups');
    for (const name of ['data', 'restored']) expect(printed).toMatch(new RegExp(`^snapshot-\\S+ .* ${name} `, 'm'));
    await kubectl('delete', 'volumegroupsnapshot', 'database');
  });

  cleanUp('ceph');
});

describe('on the emulated node', () => {
  let node: RealNode;

  beforeAll(
    noted(async () => {
      await install('node');
      node = await startRealNode(lab.kube);
      await node.sh(TAG_BUSYBOX);
    }),
    LAB_START_MS,
  );

  /** Until then, the taint keeps the driver's controllers off the slow node. */
  const admitPods = () => kubectl('taint', 'node', REAL_NODE, `${EMULATED}-`);

  describe('ZFS', () => {
    step('adds the storage', async () => {
      const [names, commands] = storageSection('ZFS');
      const ours = names
        .replace('worker-1', REAL_NODE)
        .replace('first-empty-disk', 'virtio-blank1')
        .replace('second-empty-disk', 'virtio-blank2');
      await paste([ours, commands]);
      expect(await node.sh('zpool status tank')).toMatch(/mirror-0 +ONLINE/);
      await admitPods();
    });

    useVolume();
    cleanUp('zfs');
  });

  describe('encryption', () => {
    step('encrypts a claim', async () => {
      await kubectl('taint', '--overwrite', 'node', REAL_NODE, `${EMULATED}:NoSchedule`);
      await paste(storageSection('Local disks'));
      // Only this node has dm-crypt.
      await kubectl('cordon', 'node1', 'node2');
      await admitPods();
      const printed = await follow('encryption.md', 'With a passphrase in a Secret');
      expect(printed).toContain("LUKS2, with a secret's passphrase");
    });

    step('changes its passphrase', async () => {
      await follow('encryption.md', 'Changing the passphrase');
      const { path } = (await lab.kube.get('pv')).items[0].spec.csi.volumeAttributes;
      const open = (file: string) =>
        node.sh(`cryptsetup open --test-passphrase --key-file=- ${path}`, {
          input: readFileSync(join(reader.cwd, file), 'utf8').trim(),
        });
      await open('new-passphrase');
      await expect(open('passphrase')).rejects.toThrow('No key available');
    });
  });
});
